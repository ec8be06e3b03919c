/* Reaching a running broker from a subcommand. These return an exit code, and print any problem. */
#pragma once

#include <jansson.h>

#include "admin/commands.h"

/* The link needs closing only after success. */
int contact_open(struct admin *admin, struct link *link, struct wire_message *welcome);

/* Sends a request that the broker answers with its status. `refused` is the exit code if it does
 * not. Users' names are added to the status. */
int contact_request(struct link *link, enum wire_type request, int refused, json_t **status);

/* The same, but prints nothing, and returns -1 on failure. */
int contact_status(struct link *link, enum wire_type request, json_t **status,
                   struct problem *problem);

/* Makes an RPC, frees `arguments`, and waits for the answer until `deadline`. Prints nothing, and
 * returns -1 on failure. */
int contact_call(struct link *link, const char *verb, json_t *arguments, int64_t deadline,
                 json_t **answer, struct problem *problem);

/* Adds "user" to each object in the array that has a "uid". */
void contact_name_users(json_t *list);
