/* What drain, resume and reset share. */
#pragma once

#include "admin/contact.h"

struct servicing {
    struct link link;
    char *gpus;     /* as they were typed, with commas between */
    json_t *answer; /* to the latest RPC that succeeded */
    struct problem problem;
};

/* Reaches the broker. Returns an exit code, and prints any problem. */
int servicing_open(struct servicing *servicing, struct admin *admin, const char *command,
                   char **gpus, struct wire_message *welcome);

/* Prints the problem unless `code` is EX_OK, and returns `code`. */
int servicing_close(struct servicing *servicing, int code);

/* Makes an RPC about the GPUs, and frees the further `arguments`, which may be NULL. Returns an
 * exit code. */
int servicing_call(struct servicing *servicing, const char *verb, json_t *arguments);

/* `reason` may be NULL. */
int servicing_drain(struct servicing *servicing, const char *reason, bool for_reset);

/* Whether the answer has a GPU that jobs are still on. */
bool servicing_has_jobs(const struct servicing *servicing);

/* Prints a line for each GPU in the answer: `done`, or if that is NULL, whether it has drained. */
void servicing_print(const struct servicing *servicing, const char *done);
