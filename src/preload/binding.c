#include "preload/binding.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include "client/terms.h"
#include "client/waiting.h"
#include "common/clock.h"
#include "common/text.h"
#include "common/variables.h"
#include "gpu/uuid.h"
#include "preload/interrupt.h"

#define RECONNECT_MS 500

static bool wants_a_gpu(void)
{
    const char *mask = session_visible();

    return variables_get(VAR_JOB_KEY) && !variables_get(VAR_DISABLED) && !(mask && *mask == '-');
}

bool binding_is_needed(void)
{
    return wants_a_gpu() && !variables_get(VAR_GPU_UUIDS);
}

/* A job with several GPUs is left alone, since it may be choosing among them. */
void binding_restore(void)
{
    const char *held = variables_get(VAR_GPU_UUIDS);
    const char *mask = variables_get(VAR_JOB_VISIBLE);

    if (!wants_a_gpu() || !held || strchr(held, ',') || !mask)
        return;
    if (!variables_equal(VAR_CUDA_VISIBLE, mask))
        setenv(VAR_CUDA_VISIBLE, mask, 1);
    if (!uuid_has_prefix(mask) && !variables_equal(VAR_CUDA_ORDER, CUDA_ORDER_PCI))
        setenv(VAR_CUDA_ORDER, CUDA_ORDER_PCI, 1);
}

/* Indices that the program has set are ignored: "0" means that it wants a GPU, not which one. */
static const char *eligible_gpus(void)
{
    const char *mask = variables_get(VAR_CUDA_VISIBLE);

    return mask && uuid_has_prefix(mask) ? mask : variables_get(VAR_JOB_VISIBLE);
}

static int ask_once(struct session *session, const struct terms *terms, const char *gpus,
                    int64_t deadline, struct problem *problem)
{
    struct session_request request = {
        .demand = terms->demand, .visible = gpus, .automatic = terms->automatic};

    if (session_join(session, SESSION_PROGRAM, problem) < 0 ||
        session_ask(session, terms->swap ? WIRE_ASSIGN : WIRE_WAIT, &request, problem) < 0)
        return -1;
    return waiting_in_queue(session, clock_left(deadline), terms->quiet, problem);
}

/* The program may have hours of work behind it, so a broker that has gone is waited for. */
static void await_answer(struct session *session, const char *gpus)
{
    struct terms terms = terms_from_agarun();
    int64_t deadline = terms.max_wait_ms < 0 ? CLOCK_NEVER : clock_ms() + terms.max_wait_ms;
    struct interrupt interrupt = {0};
    struct problem problem;

    interrupt_allow(&interrupt, INTERRUPT_AT_ONCE);
    for (bool first = true; ask_once(session, &terms, gpus, deadline, &problem) < 0;
         first = false) {
        session_close(session);
        if (clock_left(deadline) == 0) {
            text_say("%s", problem.text);
            _exit(EX_TEMPFAIL);
        }
        if (first)
            text_say("waiting for the broker: %s", problem.text);
        poll(NULL, 0, RECONNECT_MS);
    }
    interrupt_restore(&interrupt);
}

int binding_acquire(void)
{
    static struct session session = {.link.fd = -1};

    await_answer(&session, eligible_gpus());
    if (session.status == WIRE_GRANTED)
        return variables_bind(session.gpus);
    text_say("the program gets no GPU: %s", session.words.text);
    session_close(&session);
    return -1;
}

static struct session keeping = {.link.fd = -1};

/* A child that kept the socket open would keep its dead parent's grant. */
static void disown(void)
{
    session_close(&keeping);
}

int binding_keep(const char *uuid)
{
    await_answer(&keeping, uuid);
    if (keeping.status != WIRE_GRANTED) {
        session_close(&keeping);
        return -1;
    }
    pthread_atfork(NULL, NULL, disown);
    return 0;
}
