/* Making Ctrl-C work during a wait inside the driver. Python's handler, like many, only sets a
 * flag, which nobody looks at until the call returns. */
#ifndef PRELOAD_INTERRUPT_H
#define PRELOAD_INTERRUPT_H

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

#endif
