/* libaga's calls, which include/aga.h describes. */
#include "aga.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/handle.h"
#include "client/visibility.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/text.h"

#define LEAST_PATIENCE_MS 2000 /* the least wait for the broker's answer, whatever the timeout */

_Static_assert(AGA_UUID_SIZE == GPU_UUID_SIZE, "aga.h cannot include gpu_set.h");

const char *aga_last_error(void)
{
    return handle_problem()->text;
}

/* Returns 0 if /proc does not tell. */
static uint64_t hash_own_command(void)
{
    int fd = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    uint64_t hash = HASH_EMPTY;
    char part[1024];

    if (fd < 0)
        return 0;
    for (ssize_t size; (size = read(fd, part, sizeof part)) > 0;)
        hash = hash_add(hash, part, (size_t)size);
    close(fd);
    return hash;
}

int aga_open(aga_t **aga, const char *name)
{
    if (!aga)
        return handle_fail(AGA_INVALID, "aga_open() needs somewhere to put the handle");
    *aga = NULL;

    aga_t *opened = handle_new(name ? name : program_invocation_short_name);
    if (!opened)
        return handle_fail(AGA_SYSTEM, "out of memory");

    handle_enter(opened);
    int result = handle_leave(opened, handle_connect(opened));
    if (result < 0) {
        handle_free(opened);
        return result;
    }
    if (opened->session.joined)
        opened->terms = terms_from_agarun();
    else
        opened->command = hash_own_command();
    *aga = opened;
    return AGA_OK;
}

void aga_close(aga_t *aga)
{
    struct wire_message ended = {.type = WIRE_ENDED};
    struct problem kept = *handle_problem(); /* callers often close before they report */

    if (!aga)
        return;
    if (aga_release(aga) == AGA_OK)
        link_send(&aga->session.link, &ended, handle_problem());
    handle_free(aga);
    *handle_problem() = kept;
}

static int set_demand(aga_t *aga, struct demand demand)
{
    if (demand_check(demand, handle_problem()) < 0)
        return AGA_INVALID;

    int result = handle_enter(aga);
    if (result < 0)
        return result;
    aga->demand = demand;
    return handle_leave(aga, AGA_OK);
}

int aga_set_gpus(aga_t *aga, double gpus)
{
    /* Rounds down, so that six sixths fit, but not for the error in a decimal such as 0.29. */
    double millionths = gpus * DEMAND_ONE_GPU + 1e-3;

    if (!(gpus == 0 || (millionths >= 1 && millionths < 1e18)))
        return handle_fail(AGA_INVALID, "cannot ask for %g GPUs; ask for a number like 2 or 0.25",
                           gpus);
    return set_demand(aga, (struct demand){.gpus = (uint64_t)millionths});
}

int aga_set_memory(aga_t *aga, uint64_t bytes)
{
    return set_demand(aga, (struct demand){.memory = bytes});
}

int aga_set_on(aga_t *aga, const char *cards)
{
    if (cards && strlen(cards) >= GPU_LIST_SIZE)
        return handle_fail(AGA_INVALID, "the list of cards is too long; name each card once");

    int result = handle_enter(aga);
    if (result < 0)
        return result;

    char *copy = strdup(cards ? cards : "");
    if (!copy)
        return handle_leave(aga, handle_fail(AGA_SYSTEM, "out of memory"));
    free(aga->on);
    aga->on = copy;
    return handle_leave(aga, AGA_OK);
}

int aga_set_movable(aga_t *aga, int movable)
{
    int result = handle_enter(aga);

    if (result < 0)
        return result;
    aga->movable = movable;
    return handle_leave(aga, AGA_OK);
}

static bool holds(const aga_t *aga)
{
    return aga->session.status == WIRE_GRANTED;
}

/* Takes in the broker's news, for a call that would see an offer. */
static int look_for_offer(aga_t *aga)
{
    int result = handle_catch_up(aga);
    int64_t now = clock_ms();

    session_pong(&aga->session, now - aga->looked_at);
    aga->looked_at = now;
    return result;
}

static int ask(aga_t *aga, enum wire_request_mode mode, const char *visible, int64_t timeout_ms)
{
    struct session_request request = {
        .demand = demand_is_stated(aga->demand) ? aga->demand : aga->terms.demand,
        .on = aga->on,
        .automatic = aga->terms.automatic,
        .visible = visible,
        .movable = aga->movable,
        .command = aga->command,
    };

    aga->session.retry_at = 0;

    int result = look_for_offer(aga);
    if (holds(aga))
        return AGA_OK;
    if (result < 0 && mode == WIRE_TRY)
        return result;
    if (session_ask(&aga->session, mode, &request, handle_problem()) < 0)
        return AGA_NO_BROKER;
    if (timeout_ms < 0 || timeout_ms > LINK_ANSWER_MS)
        timeout_ms = LINK_ANSWER_MS;

    result = handle_settle(aga, timeout_ms > LEAST_PATIENCE_MS ? timeout_ms : LEAST_PATIENCE_MS);
    /* The request will be sent to the next broker. */
    if (result < 0 && aga->session.away && mode != WIRE_TRY)
        return mode == WIRE_WAIT ? AGA_OK : result;
    /* A broker that wakes up later must not grant to a caller who has given up. */
    if (result < 0)
        session_release(&aga->session, &(struct problem){""});
    if (result == AGA_OK && session_is_refused(&aga->session))
        return handle_fail(AGA_REFUSED, "%s", aga->session.words.text);
    return result;
}

/* While another thread waits in the queue for this handle, the request is that thread's. */
static int ask_without_waiting(aga_t *aga, enum wire_request_mode mode)
{
    char buffer[GPU_LIST_SIZE];
    const char *visible = visibility_mask(buffer);
    int result = handle_enter(aga);

    if (result < 0)
        return result;
    if (!aga->waiters)
        result = ask(aga, mode, visible, 0);
    if (result == AGA_OK && mode == WIRE_TRY && !holds(aga))
        result = handle_fail(AGA_BUSY, "no GPU is free now");
    return handle_leave(aga, result);
}

int aga_try_acquire(aga_t *aga)
{
    return ask_without_waiting(aga, WIRE_TRY);
}

int aga_enqueue(aga_t *aga)
{
    return ask_without_waiting(aga, WIRE_STANDBY);
}

/* Succeeds with no broker too: closing the holder sockets has freed the GPUs. */
static int release(aga_t *aga)
{
    if (aga->session.status == WIRE_IDLE && !aga->waiters)
        return AGA_OK;
    if (session_release(&aga->session, handle_problem()) == 0)
        handle_settle(aga, LEAST_PATIENCE_MS);
    return AGA_OK;
}

int aga_release(aga_t *aga)
{
    int result = handle_enter(aga);

    return result < 0 ? result : handle_leave(aga, release(aga));
}

static int await_grant(aga_t *aga, int64_t deadline)
{
    while (!holds(aga)) {
        if (session_is_refused(&aga->session))
            return handle_fail(AGA_REFUSED, "%s", aga->session.words.text);
        if (aga->session.status == WIRE_IDLE)
            return AGA_INTERRUPTED;

        int result = handle_wait(aga, deadline);
        if (result < 0 && !holds(aga))
            return result;
    }
    return AGA_OK;
}

/* The last thread to stop waiting must withdraw the request, or its grant would go unused. */
static int stop_waiting(aga_t *aga, int why, int64_t timeout_ms, const char *visible)
{
    struct problem words = aga->session.words;
    bool queued = !aga->waiters && aga->session.status == WIRE_QUEUED;

    if (queued && (why == AGA_TIMEOUT || why == AGA_NO_BROKER))
        release(aga);
    if (why == AGA_TIMEOUT) {
        return handle_fail(why, "gave up after %s of %s", quantity_duration(timeout_ms).text,
                           words.text);
    }
    if (why != AGA_INTERRUPTED)
        return why;
    if (queued)
        ask(aga, WIRE_STANDBY, visible, 0);
    return holds(aga) ? AGA_OK : handle_fail(why, "the wait for a GPU was interrupted");
}

int aga_acquire(aga_t *aga, int timeout_ms)
{
    char buffer[GPU_LIST_SIZE];
    const char *visible = visibility_mask(buffer);
    int64_t limit = timeout_ms;
    int result = handle_enter(aga);

    if (result < 0)
        return result;
    if (aga->terms.max_wait_ms >= 0 && (limit < 0 || limit > aga->terms.max_wait_ms))
        limit = aga->terms.max_wait_ms;

    int64_t deadline = clock_deadline(limit);

    aga->waiters++;
    result = ask(aga, WIRE_WAIT, visible, limit);
    if (result == AGA_OK)
        result = await_grant(aga, deadline);
    aga->waiters--;
    return handle_leave(aga, stop_waiting(aga, result, limit, visible));
}

int aga_should_move(aga_t *aga)
{
    int result = handle_enter(aga);

    if (result < 0)
        return result;
    result = look_for_offer(aga);
    if (result == AGA_OK || holds(aga))
        result = session_should_move(&aga->session);
    return handle_leave(aga, result);
}

int aga_decline_move(aga_t *aga)
{
    int result = handle_enter(aga);

    if (result < 0)
        return result;
    if (aga->session.move_off && session_decline(&aga->session, handle_problem()) == 0)
        handle_settle(aga, LEAST_PATIENCE_MS);
    return handle_leave(aga, AGA_OK);
}

int aga_fd(aga_t *aga)
{
    int result = handle_enter(aga);

    return result < 0 ? result : handle_leave(aga, handle_pollable(aga));
}

static int count_gpus(const aga_t *aga)
{
    const char *list = holds(aga) ? aga->session.gpus : NULL;
    char item[GPU_UUID_SIZE];
    int count = 0;

    while (text_next_item(&list, item, sizeof item))
        count++;
    return count;
}

int aga_gpu_count(aga_t *aga)
{
    int result = handle_enter(aga);

    return result < 0 ? result : handle_leave(aga, count_gpus(aga));
}

static int copy_uuid(const aga_t *aga, int index, char *uuid, size_t size)
{
    const char *list = holds(aga) ? aga->session.gpus : NULL;
    char item[GPU_UUID_SIZE];

    for (int i = 0; text_next_item(&list, item, sizeof item); i++) {
        if (i != index)
            continue;
        if (!uuid || strlen(item) >= size)
            return handle_fail(AGA_INVALID, "no room for the UUID; give AGA_UUID_SIZE bytes");
        text_copy(uuid, size, item);
        return AGA_OK;
    }
    return handle_fail(AGA_INVALID, "the handle holds no GPU number %d; see aga_gpu_count()",
                       index);
}

int aga_gpu_uuid(aga_t *aga, int index, char *uuid, size_t size)
{
    int result = handle_enter(aga);

    return result < 0 ? result : handle_leave(aga, copy_uuid(aga, index, uuid, size));
}

int aga_must_stay(aga_t *aga)
{
    int result = handle_enter(aga);

    return result < 0 ? result : handle_leave(aga, holds(aga) && aga->session.stay);
}

int aga_describe(aga_t *aga, char *text, size_t size)
{
    if (!text || !size)
        return handle_fail(AGA_INVALID, "no room for the description; give a buffer");

    int result = handle_enter(aga);
    if (result < 0)
        return result;
    handle_catch_up(aga);
    text_plain(text, size,
               aga->session.status == WIRE_IDLE ? "not asking for a GPU" : aga->session.words.text);
    return handle_leave(aga, AGA_OK);
}
