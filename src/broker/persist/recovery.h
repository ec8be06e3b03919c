/* Takes over from the last broker on this port. docs/admin/recovery.md has the steps.
 *
 * Jobs come from the saved state. Their members are absent until they reconnect or are seen to have
 * ended. Nothing is granted during registration, while the members that may have a place in a queue
 * reconnect. Nor is a GPU granted while it has a holder socket that no grant explains. */
#pragma once

#include "broker/persist/reconnect.h"

/* Call the first before the saved state is read, and the second after. */
struct recovery *recovery_open(struct reconnect *reconnect);
void recovery_begin(struct recovery *recovery);
void recovery_close(struct recovery *recovery);

/* Notes which inherited GPUs have only holders that are known. */
void recovery_audit_holders(struct recovery *recovery);

/* Takes over each GPU in `quiet` whose holders were all known before the survey was asked for. */
void recovery_review(struct recovery *recovery, gpu_set quiet, int64_t asked_at);

/* A member has reconnected, or a job that has absent members has lost a member. */
void recovery_look_soon(struct recovery *recovery);

/* The member has sent all that registration was waiting for. */
void recovery_note_registered(struct recovery *recovery, const struct member *member);

/* Keeps a member without a connection until it reconnects or is seen to have ended. */
void recovery_expect(struct recovery *recovery, struct member *member);
