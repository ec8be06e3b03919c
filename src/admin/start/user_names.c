#include "admin/start/user_names.h"

#include <grp.h>
#include <pwd.h>

#include "common/quantity.h"

/* getpwent() has one position for all threads, and a reload that timed out may still be in it. */
static GMutex lookups;

static int add_user(const char *name, GArray *uids, struct problem *problem)
{
    const struct passwd *user = getpwnam(name);
    uint64_t number = user ? user->pw_uid : 0;

    if (!user && quantity_parse_count(name, 0, UINT32_MAX - 1, &number, problem) < 0)
        return problem_set(problem, "there is no user '%s'; give a login name, a uid or an @group",
                           name);

    uid_t uid = (uid_t)number;
    g_array_append_val(uids, uid);
    return 0;
}

/* A group does not list those whose primary group it is. */
static void add_primary_members(gid_t gid, GArray *uids)
{
    setpwent();
    for (const struct passwd *user; (user = getpwent());) {
        if (user->pw_gid == gid)
            g_array_append_val(uids, user->pw_uid);
    }
    endpwent();
}

static int add_group(const char *name, GArray *uids, struct problem *problem)
{
    const struct group *group = getgrnam(name);

    if (!group)
        return problem_set(problem, "there is no group '%s'; 'getent group' lists them", name);
    for (char *const *member = group->gr_mem; *member; member++) {
        const struct passwd *user = getpwnam(*member);

        if (user)
            g_array_append_val(uids, user->pw_uid);
    }
    add_primary_members(group->gr_gid, uids);
    return 0;
}

GArray *user_names_resolve(const char *name, struct problem *problem)
{
    g_autoptr(GArray) uids = g_array_new(FALSE, FALSE, sizeof(uid_t));

    g_mutex_lock(&lookups);
    int result = *name == '@' ? add_group(name + 1, uids, problem) : add_user(name, uids, problem);
    g_mutex_unlock(&lookups);
    return result < 0 ? NULL : g_steal_pointer(&uids);
}
