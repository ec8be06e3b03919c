/* How the program's threads wake the agent. */
#pragma once

/* Returns a descriptor that is readable after wakeup_signal(), or -1. */
int wakeup_open(void);

/* Does nothing before wakeup_open(). */
void wakeup_signal(void);
void wakeup_clear(void);
