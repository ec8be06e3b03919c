/* Makes Ctrl-C work during a wait inside the driver. Python's handler, like many, only sets a flag,
 * which is not checked until the call returns. So during a wait the signal ends the process. In an
 * interactive program, such as a notebook's kernel, it ends only the wait. */
#pragma once

#include <signal.h>
#include <stdbool.h>

enum interrupt_kind {
    INTERRUPT_AT_ONCE,
    INTERRUPT_SECOND_TIME, /* the first goes to the program's handler, which may save its work */
};

struct interrupt {
    bool changed;
    struct sigaction before;
};

void interrupt_allow(struct interrupt *interrupt, enum interrupt_kind kind);
void interrupt_restore(struct interrupt *interrupt);

/* For the program to call, if it would rather have a CUDA call fail than be ended. */
__attribute__((visibility("default"))) void aga_gate_be_interactive(void);
bool interrupt_is_interactive(void);

/* Whether an interactive program has been interrupted during this wait. That wakes the agent. */
bool interrupt_has_come(void);
