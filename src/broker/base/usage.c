#include "broker/base/usage.h"

#include <glib.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/process.h"

#define TREE_MAX 4096

/* Returns the number that follows `label` in a file, or UINT64_MAX. */
static uint64_t number_in(const char *path, const char *label)
{
    g_autofree char *text = NULL;
    const char *found = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, label) : NULL;
    char *end;

    if (!found)
        return UINT64_MAX;
    found += strlen(label);

    uint64_t number = strtoull(found, &end, 10);
    return end > found ? number : UINT64_MAX;
}

/* Each thread lists the children that it started. */
static void add_children(GArray *tree, pid_t pid)
{
    g_autofree char *folder = g_strdup_printf("/proc/%d/task", pid);
    g_autoptr(GDir) threads = g_dir_open(folder, 0, NULL);

    for (const char *thread; threads && (thread = g_dir_read_name(threads));) {
        g_autofree char *path = g_build_filename(folder, thread, "children", NULL);
        g_autofree char *text = NULL;

        g_file_get_contents(path, &text, NULL, NULL);
        for (char *rest = text; rest && *rest && tree->len < TREE_MAX;) {
            pid_t child = (pid_t)strtol(rest, &rest, 10);

            if (child <= 0)
                break;
            g_array_append_val(tree, child);
        }
    }
}

struct usage usage_of_tree(pid_t root)
{
    g_autoptr(GArray) tree = g_array_new(FALSE, FALSE, sizeof(pid_t));
    struct usage usage = {0};

    g_array_append_val(tree, root);
    for (unsigned i = 0; i < tree->len; i++) {
        struct process process;

        if (process_read(g_array_index(tree, pid_t, i), &process) < 0)
            continue;
        usage.cpu_ticks += process.cpu_ticks;
        usage.memory += process.resident_pages * (uint64_t)sysconf(_SC_PAGESIZE);
        add_children(tree, process.id.pid);
    }
    return usage;
}

unsigned usage_host_cores(void)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return (unsigned)sysconf(_SC_NPROCESSORS_ONLN);
    return (unsigned)CPU_COUNT(&allowed);
}

uint64_t usage_host_memory(void)
{
    uint64_t physical = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t container = number_in("/sys/fs/cgroup/memory.max", "");

    return MIN(physical, container);
}

uint64_t usage_available_memory(void)
{
    uint64_t kib = number_in("/proc/meminfo", "MemAvailable:");

    return kib == UINT64_MAX ? kib : kib << 10;
}

const char *usage_boot_id(void)
{
    static char *id;

    if (!id && !g_file_get_contents("/proc/sys/kernel/random/boot_id", &id, NULL, NULL))
        id = g_strdup("");
    return g_strchomp(id);
}
