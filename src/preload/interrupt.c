#include "preload/interrupt.h"

#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>

#include "preload/wakeup.h"

static atomic_bool interactive;
static atomic_bool has_come;
static struct sigaction programs; /* the action that overhear() passes the signal on to */

void aga_gate_be_interactive(void)
{
    interactive = true;
}

bool interrupt_is_interactive(void)
{
    return interactive;
}

bool interrupt_has_come(void)
{
    return has_come;
}

/* The program's handler comes first, so that it knows why its call has failed. */
static void forward_interrupt(int number, siginfo_t *info, void *context)
{
    int kept = errno;

    if (programs.sa_flags & SA_SIGINFO)
        programs.sa_sigaction(number, info, context);
    else
        programs.sa_handler(number);
    has_come = true;
    wakeup_signal();
    errno = kept;
}

static bool is_programs_handler(const struct sigaction *action)
{
    return action->sa_handler != SIG_IGN && action->sa_handler != SIG_DFL &&
           action->sa_sigaction != forward_interrupt;
}

/* A Jupyter kernel sets its handler for each cell, which may begin while another thread waits. */
void interrupt_allow(struct interrupt *interrupt, enum interrupt_kind kind)
{
    struct sigaction action;

    if ((interrupt->changed && !interactive) || sigaction(SIGINT, NULL, &action) < 0 ||
        !is_programs_handler(&action))
        return;
    interrupt->before = action;
    if (interactive) {
        programs = action;
        action.sa_sigaction = forward_interrupt;
    } else if (kind == INTERRUPT_AT_ONCE) {
        action.sa_handler = SIG_DFL;
    }
    action.sa_flags |= interactive ? SA_SIGINFO : (int)SA_RESETHAND;
    interrupt->changed = sigaction(SIGINT, &action, NULL) == 0;
}

/* A handler that another thread has set meanwhile is left in place. */
void interrupt_restore(struct interrupt *interrupt)
{
    struct sigaction now;

    if (interrupt->changed && sigaction(SIGINT, NULL, &now) == 0 &&
        (now.sa_handler == SIG_DFL || now.sa_sigaction == forward_interrupt ||
         now.sa_handler == interrupt->before.sa_handler))
        sigaction(SIGINT, &interrupt->before, NULL);
    interrupt->changed = has_come = false;
}
