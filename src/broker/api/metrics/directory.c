#include "broker/api/metrics/directory.h"

#include <glib.h>
#include <pwd.h>

struct user {
    uid_t uid;
    char *name; /* set once, by the thread */
};

/* Never freed, since a look-up cannot be called off. */
static GHashTable *users;
static GThreadPool *looker;

static void look_up(void *data, void *unused)
{
    struct user *user = data;
    struct passwd entry;
    struct passwd *found;
    char room[16384];

    (void)unused;
    if (getpwuid_r(user->uid, &entry, room, sizeof room, &found) == 0 && found)
        g_atomic_pointer_set(&user->name, g_strdup(found->pw_name));
}

const char *directory_name_of(uid_t uid)
{
    if (!users) {
        users = g_hash_table_new(NULL, NULL);
        looker = g_thread_pool_new(look_up, NULL, 1, FALSE, NULL);
    }

    struct user *user = g_hash_table_lookup(users, GUINT_TO_POINTER(uid));
    if (!user) {
        user = g_new0(struct user, 1);
        user->uid = uid;
        g_hash_table_insert(users, GUINT_TO_POINTER(uid), user);
        g_thread_pool_push(looker, user, NULL);
    }
    return g_atomic_pointer_get(&user->name);
}
