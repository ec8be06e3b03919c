/* Taking over from the last broker on this port. docs/admin/recovery.md has the whole story.
 *
 * Its jobs come from the books, and their members are absent until they connect again or are seen
 * to have ended. Nothing is granted during the roll call, while those who may have a place in a
 * queue are coming back; nor on a GPU that has a mark which no grant explains. */
#ifndef BROKER_PERSIST_RECOVERY_H
#define BROKER_PERSIST_RECOVERY_H

#include "broker/persist/reconnect.h"

/* Call the first before the saved state is read, and the second after. */
struct recovery *recovery_open(struct reconnect *reconnect);
void recovery_begin(struct recovery *recovery);
void recovery_close(struct recovery *recovery);

/* Notes which inherited GPUs have only holders that are known. */
void recovery_audit_holders(struct recovery *recovery);

/* Takes over those among `quiet` of which that was so before the survey was asked for. */
void recovery_review(struct recovery *recovery, gpu_set quiet, int64_t asked_at);

/* A member has come back, or one of a job that has absent members has gone. */
void recovery_look_soon(struct recovery *recovery);

/* The member has said all that the roll call was waiting for. */
void recovery_note_registered(struct recovery *recovery, const struct member *member);

/* Keeps the member, which has no connection, until it comes back or is seen to have ended. */
void recovery_expect(struct recovery *recovery, struct member *member);

#endif
