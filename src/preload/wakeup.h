/* How the program's threads wake the agent. */
#ifndef PRELOAD_WAKEUP_H
#define PRELOAD_WAKEUP_H

/* Returns a descriptor that polls readable once the bell has been rung, or -1. */
int wakeup_open(void);

/* Does nothing while the bell is not open. */
void wakeup_signal(void);
void wakeup_clear(void);

#endif
