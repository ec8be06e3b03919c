/* An order from gpu_assigner: a verb with a JSON object, which another answers. */
#ifndef BROKER_API_RPC_RPC_H
#define BROKER_API_RPC_RPC_H

#include "broker/state.h"
#include <jansson.h>

/* A table of these ends with an entry that has no verb. */
struct rpc {
    const char *verb;
    /* Returns -1 to refuse. Otherwise it has answered, or has set connection->abandoned and will.
     */
    int (*carry_out)(struct connection *connection, const json_t *arguments,
                     struct problem *problem);
    const char *action; /* if only administrators may: what, as in "drain a GPU" */
};

/* Takes over the reference. */
void rpc_answer(struct connection *connection, json_t *answer);

/* Paths, commands and the driver's words need not be UTF-8, and JSON must. */
json_t *to_json_text(const char *text);
/* Null for a client over TCP. */
json_t *to_json_uid(uid_t uid);

#endif
