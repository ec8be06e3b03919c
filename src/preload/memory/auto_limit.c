#include "preload/memory/auto_limit.h"

#include "client/session.h"

struct auto_limit auto_limit;

/* On a connection of its own, since the agent may be waiting for a lock that the caller holds. */
static uint64_t ask(uint64_t need)
{
    static struct session session;
    struct wire_message message = {.type = WIRE_GROW, .memory = need};
    struct problem ignored;

    if (session_join(&session, SESSION_PROGRAM, &ignored) < 0)
        return 0;
    if (link_send(&session.link, &message, &ignored) < 0 ||
        link_expect(&session.link, WIRE_CAP, &message, &ignored) < 0)
        message.memory = 0;
    session_close(&session);
    return message.memory;
}

/* A job that loses its broker before it has learnt its cap runs without a cap. */
void auto_limit_raise(uint64_t need)
{
    uint64_t granted = ask(need);

    if (granted || !auto_limit.cap)
        auto_limit.cap = granted ? granted : UINT64_MAX;
}
