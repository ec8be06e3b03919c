/* Runs sched/suspend.h after every change that could matter, and has swap.h carry it out. */
#ifndef BROKER_CONTROL_SUSPEND_H
#define BROKER_CONTROL_SUSPEND_H

#include "broker/state.h"

void suspend_open(struct broker *broker);
void suspend_close(struct broker *broker);

#endif
