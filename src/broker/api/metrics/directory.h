/* Users' names. A thread looks them up, since a directory server may never answer. */
#pragma once

#include <sys/types.h>

/* NULL until a look-up, which the first call starts, has found it. Names last for ever. */
const char *directory_name_of(uid_t uid);
