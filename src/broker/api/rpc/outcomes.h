/* How the latest jobs ended, and who waits for the others to end. The store knows older jobs. */
#pragma once

#include "broker/api/rpc/rpc.h"

struct outcome {
    uint64_t id;
    uid_t uid;
    uint32_t log_tag;
    char *name;
    int64_t began_at; /* both by clock_ms() */
    int64_t ended_at;
    uint64_t heard_before; /* the next job id when the owner was told of this end; 0 until then */
    int status;            /* from waitpid(); -1 if it is not known */
    enum wire_ending ending;
    bool launched; /* by agarun, which would have reported a status */
};

void outcomes_open(struct api *api);
void outcomes_close(struct api *api);
void outcomes_note(struct api *api, const struct job *job);

/* In the order of their ending. */
const GQueue *outcomes_all(const struct api *api);

/* What the client may know of the job, or NULL if it is not remembered. */
json_t *outcomes_find(const struct connection *connection, uint64_t id);

/* Answers with outcomes_find() once the job has ended. Returns false if there is no such job. */
bool outcomes_await(struct connection *connection, uint64_t id);

/* Adds the recent failures. */
void outcomes_describe(const struct api *api, json_t *status);
