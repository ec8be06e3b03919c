/* Whose a broker that is about to start will be: everyone's, one user's, or one batch job's. */
#ifndef ADMIN_START_OWNERSHIP_H
#define ADMIN_START_OWNERSHIP_H

#include "admin/start/start_options.h"
#include "broker/broker.h"

/* Fills in the settings' port and tenancy. Returns an exit code. */
int ownership_settle(const struct start_options *options, unsigned named_port,
                     struct broker_settings *settings, struct problem *problem);

#endif
