/* Getting a job to where it may start: with its GPUs, with leave to ask for them, or on the CPU. */
#ifndef RUN_ADMISSION_H
#define RUN_ADMISSION_H

#include "client/session.h"
#include "run/settings.h"

enum admission {
    ADMISSION_FAILED,
    ADMISSION_TIMED_OUT,
    ADMITTED_TO_CPU,
    ADMITTED_TO_ASK, /* the session's GPUs are those that it may be granted */
    ADMITTED_TO_HOLD,
};

enum admission admission_seek(struct session *session, const struct run_settings *settings,
                              struct problem *problem);

#endif
