#include "run/strays.h"

#include <poll.h>

#include "common/clock.h"
#include "common/text.h"

#define INTERVAL_MS 200

void strays_open(struct strays *strays, const char *gpus)
{
    struct problem ignored;

    strays->gpus = gpus;
    probe_start(&strays->probe, &ignored);
}

void strays_close(struct strays *strays)
{
    helper_stop(&strays->probe);
}

/* Empty until the first survey has named the GPUs. */
static gpu_set gpus_of(const struct strays *strays)
{
    const char *list = strays->gpus;
    char uuid[GPU_UUID_SIZE];
    gpu_set gpus = 0;

    while (text_next_item(&list, uuid, sizeof uuid)) {
        int index = survey_index(&strays->survey, uuid);

        if (index >= 0)
            gpus |= gpu_set_of(index);
    }
    return gpus;
}

static enum stray_state recall(const struct strays *strays, pid_t pid)
{
    for (int i = 0; i < strays->known.count; i++) {
        if (strays->known.list[i].pid == pid)
            return strays->known.list[i].state;
    }
    return STRAY_NEW;
}

static bool is_outside(pid_t pid, const struct mps_clients *clients)
{
    struct process process;

    return !mps_find_client(clients, pid) && process_read(pid, &process) == 0 && !process.ended &&
           !mps_is_under_supervisor(process);
}

/* A client may have ended since the survey, so a stray has to be seen in two. */
static void look_into(struct strays *strays, void (*found)(pid_t pid, void *context), void *context)
{
    struct mps_clients clients = {.count = -1};
    struct stray_records records = {0};
    struct problem ignored;

    for (int i = 0; i < strays->survey.process_count; i++) {
        pid_t pid = strays->survey.processes[i].pid;
        enum stray_state state = recall(strays, pid);

        if (!strays->survey.processes[i].computes)
            continue;
        if (state != STRAY_SETTLED && clients.count < 0 && mps_list_clients(&clients, &ignored) < 0)
            return;

        bool outside = state != STRAY_SETTLED && is_outside(pid, &clients);
        if (outside && state == STRAY_SUSPECT)
            found(pid, context);
        records.list[records.count].pid = pid;
        records.list[records.count++].state =
            outside && state == STRAY_NEW ? STRAY_SUSPECT : STRAY_SETTLED;
    }
    strays->known = records;
}

void strays_look(struct strays *strays, void (*found)(pid_t pid, void *context), void *context)
{
    struct problem ignored;

    if (!strays->probe.pid || clock_ms() < strays->next_look)
        return;
    strays->next_look = clock_ms() + INTERVAL_MS;
    if (strays->asked) {
        if (poll(&(struct pollfd){strays->probe.fd, POLLIN, 0}, 1, 0) <= 0)
            return;
        if (probe_read(&strays->probe, &strays->survey, 0, &ignored) < 0) {
            strays_close(strays);
            return;
        }
        look_into(strays, found, context);
    }
    probe_ask(&strays->probe, gpus_of(strays));
    strays->asked = true;
}
