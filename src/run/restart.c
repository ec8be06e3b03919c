#include "run/restart.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/variables.h"

#define USUAL_PARENT "/var/tmp" /* on disk, unlike many a /tmp */
#define NOTICE_MS 10000

/* The notice is outside the checkpoint folder, so that the program finds only its own files
 * there. */
static int make_folders(struct restart *restart)
{
    if (paths_make_parents(restart->folder.text) < 0 || !mkdtemp(restart->folder.text))
        return -1;
    restart->checkpoints = restart->notice = restart->folder;
    text_append(restart->checkpoints.text, sizeof restart->checkpoints.text, "/checkpoints");
    text_append(restart->notice.text, sizeof restart->notice.text, "/gpu-reserved");
    return mkdir(restart->checkpoints.text, 0700);
}

int restart_open(struct restart *restart, struct session *session, const char *parent,
                 struct problem *problem)
{
    *restart = (struct restart){.session = session,
                                .folder = paths_absolute(parent ? parent : USUAL_PARENT)};
    text_append(restart->folder.text, sizeof restart->folder.text, "/aga-job-XXXXXX");
    if (make_folders(restart) < 0)
        return problem_set(problem,
                           "cannot make a folder in %s: %s; choose another with "
                           "--checkpoints-topdir",
                           parent ? parent : USUAL_PARENT, strerror(errno));
    restart->offer = (struct restart_offer){
        .session = session, .checkpoints = restart->checkpoints.text, .watch = -1};
    setenv(VAR_USE_RESTART, "1", 1);
    setenv(VAR_CHECKPOINT_DIR, restart->checkpoints.text, 1);
    setenv(VAR_RESTART_FILE, restart->notice.text, 1);
    return 0;
}

static bool has_turn(const struct session *session)
{
    return session->status == WIRE_OFFERED || session->status == WIRE_GRANTED;
}

static void post_notice(struct restart *restart)
{
    int fd = open(restart->notice.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    if (fd < 0)
        return;
    close(fd);
    restart->told = true;
    if (!restart->notice_till)
        restart->notice_till = clock_deadline(NOTICE_MS);
}

/* The notice outlasts an offer that lapses. So a program that checks too seldom to take any offer
 * still saves and exits, and then waits at its place for the next GPU. */
void restart_handle_broker(struct restart *restart)
{
    session_catch_up(restart->session);
    restart_offer_update(&restart->offer);
    if (has_turn(restart->session)) {
        post_notice(restart);
    } else if (restart->session->away || !clock_left(restart->notice_till)) {
        unlink(restart->notice.text);
        restart->notice_till = 0;
    }
}

int64_t restart_due(const struct restart *restart)
{
    int64_t due = MIN(session_due(restart->session), restart_offer_due(&restart->offer));

    return restart->notice_till && !has_turn(restart->session) ? MIN(due, restart->notice_till)
                                                               : due;
}

bool restart_is_wanted(struct restart *restart, int status)
{
    restart_offer_stop_watching(&restart->offer);
    unlink(restart->notice.text);
    return restart->told && WIFEXITED(status) && WEXITSTATUS(status) == EX_TEMPFAIL;
}

void restart_close(struct restart *restart, int status)
{
    if (status != 0 && rmdir(restart->checkpoints.text) < 0 && errno != ENOENT)
        text_say("the job's checkpoints are kept in %s", restart->checkpoints.text);
    else
        paths_remove_tree(restart->folder.text);
}
