/* Resolves the names of users and groups. A lookup can be as slow as the directory server. */
#pragma once

#include <glib.h>

#include "common/problem.h"

/* `name` is a login name, a uid or an @group. Returns an array of uid_t, or NULL. */
GArray *user_names_resolve(const char *name, struct problem *problem);
