/* The folder, on local disk, where a broker keeps its files. */
#pragma once

#include "common/paths.h"
#include "common/problem.h"

#define STATE_DIR_LOG "gpu-assigner.log"

/* Creates `given`, or the usual folder for the port if that is NULL. */
int state_dir_create(const char *given, unsigned port, struct path *folder,
                     struct problem *problem);

struct path state_dir_file(const struct path *folder, const char *name);

/* Removes the usual folders of this user's batch jobs that ended over a week ago. */
void state_dir_forget_jobs(void);

/* Leaves a link to the log in the home directory, where users look, if that can be done. */
void state_dir_link_log(const char *log_path);
