/* The environment that a job starts with, which is set in this process for it to inherit. */
#ifndef RUN_ENVIRONMENT_H
#define RUN_ENVIRONMENT_H

#include "run/admission.h"

int environment_set_for_job(const struct run_settings *settings, const struct session *session,
                            enum admission admission, struct problem *problem);
void environment_set_without_broker(const struct run_settings *settings);

#endif
