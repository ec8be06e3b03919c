#include "preload/interrupt.h"

#include <stddef.h>

void interrupt_allow(struct interrupt *interrupt, enum interrupt_kind kind)
{
    if (interrupt->changed || sigaction(SIGINT, NULL, &interrupt->before) < 0 ||
        interrupt->before.sa_handler == SIG_IGN || interrupt->before.sa_handler == SIG_DFL)
        return;

    struct sigaction action = interrupt->before;
    if (kind == INTERRUPT_AT_ONCE)
        action.sa_handler = SIG_DFL;
    action.sa_flags |= SA_RESETHAND;
    interrupt->changed = sigaction(SIGINT, &action, NULL) == 0;
}

/* A handler that another thread has set meanwhile is left in place. */
void interrupt_restore(struct interrupt *interrupt)
{
    struct sigaction now;

    if (interrupt->changed && sigaction(SIGINT, NULL, &now) == 0 &&
        (now.sa_handler == SIG_DFL || now.sa_handler == interrupt->before.sa_handler))
        sigaction(SIGINT, &interrupt->before, NULL);
    interrupt->changed = false;
}
