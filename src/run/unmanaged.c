#include "run/unmanaged.h"

#include <poll.h>

#include "common/clock.h"
#include "common/text.h"

#define INTERVAL_MS 200

void unmanaged_open(struct unmanaged *unmanaged, const char *gpus)
{
    struct problem ignored;

    unmanaged->gpus = gpus;
    probe_start(&unmanaged->probe, &ignored);
}

void unmanaged_close(struct unmanaged *unmanaged)
{
    helper_stop(&unmanaged->probe);
}

/* Empty until the first survey has named the GPUs. */
static gpu_set gpus_of(const struct unmanaged *unmanaged)
{
    const char *list = unmanaged->gpus;
    char uuid[GPU_UUID_SIZE];
    gpu_set gpus = 0;

    while (text_next_item(&list, uuid, sizeof uuid)) {
        int index = survey_index(&unmanaged->survey, uuid);

        if (index >= 0)
            gpus |= gpu_set_of(index);
    }
    return gpus;
}

static enum unmanaged_state recall(const struct unmanaged *unmanaged, pid_t pid)
{
    for (int i = 0; i < unmanaged->known.count; i++) {
        if (unmanaged->known.list[i].pid == pid)
            return unmanaged->known.list[i].state;
    }
    return UNMANAGED_NEW;
}

static bool is_outside(pid_t pid, const struct mps_clients *clients)
{
    struct process process;

    return !mps_find_client(clients, pid) && process_read(pid, &process) == 0 && !process.ended &&
           !mps_is_under_supervisor(process);
}

/* Reports a process only after two surveys, since a client may have ended just after one. */
static void look_into(struct unmanaged *unmanaged, void (*found)(pid_t pid, void *context),
                      void *context)
{
    struct mps_clients clients = {.count = -1};
    struct unmanaged_records records = {0};
    struct problem ignored;

    for (int i = 0; i < unmanaged->survey.process_count; i++) {
        pid_t pid = unmanaged->survey.processes[i].pid;
        enum unmanaged_state state = recall(unmanaged, pid);

        if (!unmanaged->survey.processes[i].computes)
            continue;
        if (state != UNMANAGED_SETTLED && clients.count < 0 &&
            mps_list_clients(&clients, &ignored) < 0)
            return;

        bool outside = state != UNMANAGED_SETTLED && is_outside(pid, &clients);
        if (outside && state == UNMANAGED_SUSPECT)
            found(pid, context);
        records.list[records.count].pid = pid;
        records.list[records.count++].state =
            outside && state == UNMANAGED_NEW ? UNMANAGED_SUSPECT : UNMANAGED_SETTLED;
    }
    unmanaged->known = records;
}

void unmanaged_look(struct unmanaged *unmanaged, void (*found)(pid_t pid, void *context),
                    void *context)
{
    struct problem ignored;

    if (!unmanaged->probe.pid || clock_ms() < unmanaged->next_look)
        return;
    unmanaged->next_look = clock_ms() + INTERVAL_MS;
    if (unmanaged->asked) {
        if (poll(&(struct pollfd){unmanaged->probe.fd, POLLIN, 0}, 1, 0) <= 0)
            return;
        if (probe_read(&unmanaged->probe, &unmanaged->survey, 0, &ignored) < 0) {
            unmanaged_close(unmanaged);
            return;
        }
        look_into(unmanaged, found, context);
    }
    probe_ask(&unmanaged->probe, gpus_of(unmanaged));
    unmanaged->asked = true;
}
