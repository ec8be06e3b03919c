/* Decides whom a new broker serves: everyone, one user, or one batch job. */
#pragma once

#include "admin/start/start_options.h"
#include "broker/broker.h"

/* Fills in the port, and the terms of a private broker. Returns an exit code. */
int ownership_settle(const struct start_options *options, unsigned named_port,
                     struct broker_settings *settings, struct problem *problem);
