/* The server is only a process with a context on each GPU. The daemon makes its decisions. */
#include <cuda.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "machine/clients.h"
#include "machine/clock.h"
#include "machine/ledger.h"
#include "machine/lifeline.h"
#include "mps/mps.h"

#define ROUND_NS (100 * NS_PER_MS)

static bool take_gpus(const struct instance *instance)
{
    uint64_t ticket = lifeline_attach(&instance->machine);
    for (int i = 0; ticket && i < instance->gpu_count; i++) {
        struct ledger_account account = {
            .machine = &instance->machine, .gpu = instance->gpus[i], .ticket = ticket};
        if (ledger_add_context(&account) != LEDGER_OK)
            return false;
    }
    return ticket != 0;
}

/* If its daemon is killed, the server lasts as long as the machine, as the real one may at
 * worst. */
static _Noreturn void serve(struct instance *instance, int ready)
{
    signal(SIGTERM, SIG_DFL);
    prctl(PR_SET_NAME, "nvidia-cuda-mps-server");
    if (!take_gpus(instance) || write(ready, "", 1) != 1)
        _exit(EXIT_FAILURE);
    for (int fd = STDERR_FILENO + 1; fd <= ready; fd++)
        close(fd);
    while (access(instance->machine.path, F_OK) == 0)
        clock_sleep_until(clock_now() + ROUND_NS);
    _exit(EXIT_SUCCESS);
}

bool server_start(struct instance *instance)
{
    int ends[2];
    char byte;
    if (pipe(ends) < 0)
        return false;
    pid_t server = fork();
    if (server == 0)
        serve(instance, ends[1]);
    close(ends[1]);
    bool started = read(ends[0], &byte, 1) == 1;
    close(ends[0]);
    if (!started && server > 0)
        waitpid(server, NULL, 0);
    instance->server = started ? server : 0;
    return started;
}

static void fault_clients(const struct instance *instance, uint64_t gpus, CUresult fault)
{
    CLIENTS_FOREACH(entry, &instance->machine)
    {
        int none = 0;
        if (entry->server == instance->server && (entry->gpus & gpus))
            atomic_compare_exchange_strong(&entry->fault, &none, (int)fault);
    }
}

unsigned server_review(const struct instance *instance)
{
    unsigned living = 0;
    CLIENTS_FOREACH(entry, &instance->machine)
    {
        if (clients_is_attached(entry, instance->machine_fd, instance->server)) {
            living++;
        } else if (instance->server && entry->server == instance->server && entry->kernels &&
                   !entry->fault) {
            instance->machine.state->mps_faults++;
            fault_clients(instance, entry->gpus, CUDA_ERROR_LAUNCH_FAILED);
            entry->fault = CUDA_ERROR_LAUNCH_FAILED;
        }
    }
    return living;
}

bool server_is_faulted(const struct instance *instance)
{
    CLIENTS_FOREACH(entry, &instance->machine)
    if (entry->fault == CUDA_ERROR_LAUNCH_FAILED &&
        clients_is_attached(entry, instance->machine_fd, instance->server))
        return true;
    return false;
}

void server_reap(struct instance *instance, bool force)
{
    if (!instance->server)
        return;
    if (force)
        kill(instance->server, SIGKILL);
    if (waitpid(instance->server, NULL, force ? 0 : WNOHANG) == 0)
        return;
    fault_clients(instance, UINT64_MAX, CUDA_ERROR_MPS_RPC_FAILURE);
    instance->server = 0;
}
