/* Members that come back from an earlier broker, or from a broken connection. */
#ifndef BROKER_PERSIST_RECONNECT_H
#define BROKER_PERSIST_RECONNECT_H

#include "broker/control/admission.h"
#include "broker/control/placement.h"
#include "broker/persist/registration.h"

struct reconnect {
    struct jobs *jobs;
    struct admission_control *admission;
    struct placement_control *placement;
    struct registration registration;
};

/* Returns NULL unless the hello is from such a member, which is then treated as a newcomer. */
struct member *reconnect_admit(struct reconnect *reconnect, struct connection *connection,
                               const struct wire_message *hello);

/* Deals with WIRE_RECLAIM, and notes the place in the queue that any other request comes back to.
 * Returns whether the request needs no more. */
bool reconnect_ask(struct reconnect *reconnect, struct member *member,
                   const struct wire_message *ask);

/* Whether a program's grant outlasts its release. An agent releases only when it has parked. */
bool reconnect_is_pinned(const struct member *member);

/* Books a member on the roll for the GPUs that it has marked, on its agarun's terms. A process that
 * was bound in cuInit() never comes back to claim them. Returns NULL if that cannot be done yet. */
struct member *reconnect_presume(struct jobs *jobs, const struct registration_entry *entry);

/* The member's client has gone. This may free it. */
void reconnect_lose(struct reconnect *reconnect, struct member *member);

#endif
