/* How much of the broker one user may take: connections, time, and answers that lie unread.
 * docs/admin/security.md states the limits. All clients over TCP are one user, once they have
 * shown the token. */
#ifndef BROKER_API_QUOTAS_H
#define BROKER_API_QUOTAS_H

#include "broker/api/api.h"

/* Sets the limits by the descriptors that this process may have, having raised that. */
void quotas_open(struct api *api);
void quotas_close(struct api *api);

/* A connection is counted from the first call to the second, even if the first refuses it. */
int quotas_admit(struct connection *connection, struct problem *problem);
void quotas_release(struct connection *connection);

/* Its hello has been accepted so far. Jobs are refused a little sooner than commands. */
int quotas_greet(struct connection *connection, bool is_member, struct problem *problem);

/* For `status` and orders, which can cost far more than they take to send. */
int quotas_check_inquiry(const struct connection *connection, struct problem *problem);

/* The broker has spent this long on one of its messages. */
void quotas_charge(const struct connection *connection, int64_t ns);

/* How many milliseconds to leave its socket unread, so that other users are served. */
int64_t quotas_delay(const struct connection *connection);

#endif
