#include "admin/state_dir.h"

#include <errno.h>
#include <glib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/errand.h"
#include "common/text.h"

#define PATIENCE_MS 1000

static int cannot_create(const char *folder, const char *why, struct problem *problem)
{
    return problem_set(problem, "cannot use %s: %s; choose another folder with --state-dir", folder,
                       why);
}

/* Anyone can write to /var/tmp, so the name may have been taken by another user. */
static int create_private(const char *folder, struct problem *problem)
{
    struct stat info;

    if ((mkdir(folder, 0700) < 0 && errno != EEXIST) || lstat(folder, &info) < 0)
        return cannot_create(folder, strerror(errno), problem);
    if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid() || (info.st_mode & (S_IWGRP | S_IWOTH)))
        return cannot_create(folder, "it is not this user's alone", problem);
    return 0;
}

int state_dir_create(const char *given, unsigned port, struct path *folder, struct problem *problem)
{
    if (given) {
        *folder = paths_absolute(given);
    } else {
        g_snprintf(folder->text, sizeof folder->text, "/var/tmp/aga-%u", geteuid());
        if (create_private(folder->text, problem) < 0)
            return -1;
        text_append(folder->text, sizeof folder->text, "/%u", port);
    }
    if (g_mkdir_with_parents(folder->text, 0700) < 0)
        return cannot_create(folder->text, strerror(errno), problem);
    return 0;
}

struct path state_dir_file(const struct path *folder, const char *name)
{
    struct path file = *folder;

    text_append(file.text, sizeof file.text, "/%s", name);
    return file;
}

static void link_log(void *state)
{
    const char *const *log_path = state;
    struct path link = paths_in_home("gpu-assigner.log");

    if (g_file_test(link.text, G_FILE_TEST_IS_SYMLINK))
        unlink(link.text);
    if (paths_make_parents(link.text) < 0 || symlink(*log_path, link.text) < 0)
        return;
}

void state_dir_link_log(const char *log_path)
{
    errand_run(link_log, (void *)&log_path, sizeof log_path, PATIENCE_MS);
}
