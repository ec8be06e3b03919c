#include "driver/mps.h"

#include <string.h>

#include "driver/visibility.h"
#include "machine/identity.h"
#include "mps/protocol.h"

static struct client_entry *self; /* NULL unless it is a client */
static double thread_percentage = 100;

static bool is_served(const struct mps_reply *server, unsigned gpu)
{
    for (int i = 0; i < server->gpu_count; i++)
        if (server->gpus[i] == gpu)
            return true;
    return false;
}

/* Indices count among the server's GPUs, and the list ends at the first that is not one of them. */
static int find_served(const struct mps_reply *server, const char *item)
{
    unsigned gpus[MACHINE_MAX_GPUS];
    char first[IDENTITY_UUID_SIZE];
    char *end;
    int count;
    long position = strtol(item, &end, 10);
    if (end != item)
        return position >= 0 && position < server->gpu_count ? (int)server->gpus[position] : -1;
    snprintf(first, sizeof first, "%.*s", (int)strcspn(item, ","), item);
    visibility_resolve(&driver.machine, NULL, first, gpus, &count);
    return count == 1 && is_served(server, gpus[0]) ? (int)gpus[0] : -1;
}

static const char *next_item(const char *list)
{
    const char *comma = strchr(list, ',');
    return comma ? comma + 1 : NULL;
}

static CUresult see_served(const struct mps_reply *server, unsigned *gpus, int *count)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    *count = list ? 0 : server->gpu_count;
    memcpy(gpus, server->gpus, sizeof server->gpus);
    for (int gpu; list && *count < server->gpu_count && (gpu = find_served(server, list)) >= 0;
         list = next_item(list))
        gpus[(*count)++] = (unsigned)gpu;
    return *count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult mps_attach(uint64_t ticket, unsigned *gpus, int *count)
{
    struct mps_reply server;
    if (!mps_ask(&(struct mps_request){.ticket = ticket}, &server))
        return CUDA_SUCCESS;
    TRY((CUresult)server.result);
    self = &driver.machine.state->clients[server.entry];
    thread_percentage = mps_thread_percentage();
    if (server.thread_percentage < thread_percentage)
        thread_percentage = server.thread_percentage;
    return see_served(&server, gpus, count);
}

bool mps_is_client(void)
{
    return self != NULL;
}

int mps_multiprocessors(int all)
{
    int some = (int)(all * thread_percentage / 100);
    return some > 0 ? some : 1;
}

/* Such as "0=1G,GPU-8932f937=512MB". */
uint64_t mps_memory_limit(CUdevice ordinal)
{
    char uuid[IDENTITY_UUID_SIZE];
    identity_uuid(device_gpu(ordinal), uuid);
    for (const char *item = self ? getenv(MPS_MEMORY_VARIABLE) : NULL; item;
         item = next_item(item)) {
        size_t length = strcspn(item, "=,");
        char *end;
        bool numbered = strtol(item, &end, 10) == ordinal && end == item + length;
        if (!length || item[length] != '=' || (!numbered && strncmp(item, uuid, length) != 0))
            continue;
        uint64_t amount = strtoull(item + length + 1, &end, 10);
        if (*end == 'M' || *end == 'G')
            return amount << (*end == 'M' ? 20 : 30);
    }
    return 0;
}

CUresult mps_fault(void)
{
    return self ? (CUresult)self->fault : CUDA_SUCCESS;
}

void mps_note_context(CUdevice ordinal)
{
    if (self)
        self->gpus |= UINT64_C(1) << driver.devices[ordinal].account.gpu;
}

void mps_note_kernels(int change)
{
    if (self)
        self->kernels += change;
}

/* A process that exits normally detaches from the server. The child of a fork is no client. */
__attribute__((destructor)) static void detach(void)
{
    if (self && self->pid == getpid())
        self->fault = CUDA_ERROR_DEINITIALIZED;
}
