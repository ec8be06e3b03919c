#include "admin/evidence.h"

#include <glib.h>
#include <stdlib.h>
#include <string.h>

#include "common/variables.h"
#include "wire/job_tag.h"
#include "wire/names.h"

static GStrv environment_of(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/environ", pid);
    g_autofree char *text = NULL;
    GPtrArray *entries = g_ptr_array_new();
    size_t size = 0;

    g_file_get_contents(path, &text, &size, NULL);
    for (size_t at = 0; at < size; at += strlen(text + at) + 1)
        g_ptr_array_add(entries, g_strdup(text + at));
    g_ptr_array_add(entries, NULL);
    return (GStrv)g_ptr_array_free(entries, FALSE);
}

/* See client/endpoint.h for the broker of a batch job. */
static uint64_t port_in(GStrv environment)
{
    const char *pin = g_environ_getenv(environment, VAR_JOB_BROKER);
    const char *pinned = pin ? strrchr(pin, '/') : NULL;
    const char *port = pinned ? pinned + 1 : g_environ_getenv(environment, VAR_PORT);

    return port && *port ? strtoull(port, NULL, 10) : NAMES_DEFAULT_PORT;
}

bool evidence_of_job(pid_t pid, unsigned port, uint64_t job)
{
    g_auto(GStrv) environment = environment_of(pid);
    const char *id = g_environ_getenv(environment, VAR_JOB_ID);

    return (id && strtoull(id, NULL, 10) == job && port_in(environment) == port) ||
           job_tag_is_on(pid, port, job);
}
