/* The commands of NVIDIA's manual that ask about servers and clients, or end a client. */
#include <cuda.h>
#include <stdarg.h>
#include <string.h>

#include "machine/clients.h"
#include "mps/mps.h"

__attribute__((format(printf, 2, 3))) static void say(struct mps_reply *reply, const char *format,
                                                      ...)
{
    size_t length = strlen(reply->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reply->text + length, sizeof reply->text - length, format, arguments);
    va_end(arguments);
}

static void get_percentage(struct instance *instance, long client, struct mps_reply *reply)
{
    (void)instance, (void)client;
    say(reply, "%.1f\n", mps_thread_percentage());
}

static void list_servers(struct instance *instance, long client, struct mps_reply *reply)
{
    (void)client;
    if (instance->server)
        say(reply, "%d\n", instance->server);
}

static void get_status(struct instance *instance, long client, struct mps_reply *reply)
{
    (void)client;
    say(reply, server_is_faulted(instance) ? "FAULT\n" : "ACTIVE\n");
}

static void list_clients(struct instance *instance, long client, struct mps_reply *reply)
{
    (void)client;
    CLIENTS_FOREACH(entry, &instance->machine)
    if (clients_is_attached(entry, instance->machine_fd, instance->server))
        say(reply, "%d\n", atomic_load(&entry->pid));
}

static void terminate(struct instance *instance, long client, struct mps_reply *reply)
{
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    CLIENTS_FOREACH(entry, &instance->machine)
    {
        if (entry->pid == client &&
            clients_is_attached(entry, instance->machine_fd, instance->server)) {
            entry->fault = CUDA_ERROR_MPS_CLIENT_TERMINATED;
            result = CUDA_SUCCESS;
        }
    }
    say(reply, "%d\n", result);
}

static const struct {
    const char *name;
    bool names_server;
    void (*obey)(struct instance *instance, long client, struct mps_reply *reply);
} commands[] = {
    {"get_default_active_thread_percentage", false, get_percentage},
    {"get_server_list", false, list_servers},
    {"get_server_status", true, get_status},
    {"get_client_list", true, list_clients},
    {"terminate_client", true, terminate},
};

void commands_obey(struct instance *instance, char *command, struct mps_reply *reply)
{
    const char *name = strsep(&command, " ");
    long server = command ? strtol(command, &command, 10) : 0;
    long client = command ? strtol(command, NULL, 10) : 0;
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        if (strcmp(commands[i].name, name) != 0)
            continue;
        if (commands[i].names_server && (!server || server != instance->server))
            say(reply, "Server %ld not found\n", server);
        else
            commands[i].obey(instance, client, reply);
        return;
    }
    reply->result = EXIT_FAILURE;
    say(reply, "'%s' is not a command of the simulated MPS\n", name);
}
