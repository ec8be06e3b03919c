/* Who may do what. Over TCP the broker cannot tell one user from another. */
#pragma once

#include "broker/api/api.h"

bool access_is_administrator(const struct connection *connection);

/* `action` is as in "drain a GPU". */
int access_check_administrator(const struct connection *connection, const char *action,
                               struct problem *problem);

/* Whether the client is that user, or an administrator. */
bool access_speaks_for(const struct connection *connection, uid_t owner);

/* `action` is as in "kill it". */
int access_check_owner(const struct connection *connection, const struct job *job,
                       const char *action, struct problem *problem);
