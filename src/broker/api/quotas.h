/* How much of the broker one user may take: connections, time, and unread answers.
 * docs/admin/security.md states the limits. All clients over TCP count as one user, once they have
 * shown the token. */
#pragma once

#include "broker/api/api.h"

/* Raises this process's limit on descriptors, and sets the quotas from it. */
void quotas_open(struct api *api);
void quotas_close(struct api *api);

/* A connection is counted from the first call to the second, even if the first refuses it. */
int quotas_admit(struct connection *connection, struct problem *problem);
void quotas_release(struct connection *connection);

/* The client's hello is valid. Jobs are refused a little sooner than commands. */
int quotas_greet(struct connection *connection, bool is_member, struct problem *problem);

/* For `status` and RPCs, which can cost far more to answer than to send. */
int quotas_check_inquiry(const struct connection *connection, struct problem *problem);

/* The broker has spent this long on one of the client's messages. */
void quotas_charge(const struct connection *connection, int64_t ns);

/* How many milliseconds to leave the client's socket unread, so that other users are served. */
int64_t quotas_delay(const struct connection *connection);
