#include "run/restart.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#include "common/text.h"
#include "common/variables.h"

#define USUAL_PARENT "/var/tmp" /* on disk, unlike many a /tmp */

int restart_open(struct restart *restart, struct session *session, const char *parent,
                 struct problem *problem)
{
    *restart =
        (struct restart){session, paths_absolute(parent ? parent : USUAL_PARENT), {""}, false};
    text_append(restart->folder.text, sizeof restart->folder.text, "/aga-job-XXXXXX");
    if (paths_make_parents(restart->folder.text) < 0 || !mkdtemp(restart->folder.text))
        return problem_set(problem,
                           "cannot make a folder in %s: %s; choose another with "
                           "--checkpoints-topdir",
                           parent ? parent : USUAL_PARENT, strerror(errno));
    restart->notice = restart->folder;
    text_append(restart->notice.text, sizeof restart->notice.text, "/gpu-reserved");
    setenv(VAR_USE_RESTART, "1", 1);
    setenv(VAR_CHECKPOINT_DIR, restart->folder.text, 1);
    setenv(VAR_RESTART_FILE, restart->notice.text, 1);
    return 0;
}

void restart_heed_broker(void *context)
{
    struct restart *restart = context;
    struct problem ignored; /* with the broker gone, the job finishes on the CPU */

    while (session_update(restart->session, 0, &ignored) > 0)
        continue;
    if (restart->session->standing != WIRE_OFFERED) {
        unlink(restart->notice.text);
        return;
    }

    int fd = open(restart->notice.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0) {
        restart->told = true;
        close(fd);
    }
}

bool restart_is_wanted(struct restart *restart, int status)
{
    unlink(restart->notice.text);
    return restart->told && WIFEXITED(status) && WEXITSTATUS(status) == EX_TEMPFAIL;
}

void restart_close(struct restart *restart, int status)
{
    if (status == 0)
        paths_remove_tree(restart->folder.text);
    else if (rmdir(restart->folder.text) < 0 && errno == ENOTEMPTY)
        text_say("the job's checkpoints are kept in %s", restart->folder.text);
}
