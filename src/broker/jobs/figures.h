/* What programs report of themselves, on its way to the scheduler. */
#ifndef BROKER_JOBS_FIGURES_H
#define BROKER_JOBS_FIGURES_H

#include "broker/state.h"

void figures_note(struct broker *broker, struct member *member, const struct wire_message *figures);

#endif
