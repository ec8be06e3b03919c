/* Members that reconnect, after a restart of the broker or a broken connection. */
#pragma once

#include "broker/control/admission.h"
#include "broker/control/placement.h"
#include "broker/persist/registration.h"

struct reconnect {
    struct jobs *jobs;
    struct admission_control *admission;
    struct placement_control *placement;
    struct registration registration;
};

/* Returns NULL if the hello is not from such a member. The client is then a newcomer. */
struct member *reconnect_admit(struct reconnect *reconnect, struct connection *connection,
                               const struct wire_message *hello);

/* Handles WIRE_RECLAIM. For any other request, notes the place in the queue that the job returns
 * to. Returns whether the request has been handled in full. */
bool reconnect_ask(struct reconnect *reconnect, struct member *member,
                   const struct wire_message *ask);

/* Whether a program's grant outlasts its release. An agent releases only after swapping out. */
bool reconnect_is_pinned(const struct member *member);

/* Restores a member's grant from its holder sockets, on its agarun's terms, since a process that
 * was bound in cuInit() never reconnects to claim it. Returns NULL if that cannot be done yet. */
struct member *reconnect_presume(struct jobs *jobs, const struct registration_entry *entry);

/* The member's client has gone. This may free it. */
void reconnect_lose(struct reconnect *reconnect, struct member *member);
