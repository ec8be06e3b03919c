/* How the program's threads wake the agent. */
#ifndef PRELOAD_BELL_H
#define PRELOAD_BELL_H

/* Returns a descriptor that polls readable once the bell has been rung, or -1. */
int bell_open(void);

/* Does nothing while the bell is not open. */
void bell_ring(void);
void bell_silence(void);

#endif
