#include "admin/targets.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "admin/fields.h"
#include "common/process.h"
#include "common/process_tree.h"
#include "common/variables.h"
#include "wire/job_tag.h"
#include "wire/names.h"

struct target {
    struct process_id id;
    bool is_helper;
    bool is_trusted; /* to be the job's */
    bool refused;    /* it could not be signalled */
};

struct targets {
    GArray *all;
    uid_t owner;
    unsigned port;
    uint64_t job;
};

struct targets *targets_new(uid_t owner, unsigned port, uint64_t job)
{
    struct targets *targets = g_new0(struct targets, 1);

    targets->owner = owner;
    targets->port = port;
    targets->job = job;
    targets->all = g_array_new(FALSE, FALSE, sizeof(struct target));
    return targets;
}

void targets_free(struct targets *targets)
{
    g_array_unref(targets->all);
    g_free(targets);
}

static bool add_child(const struct process *process, void *children)
{
    if (process->ended || process_tree_is_separate(process))
        return true;

    GArray *siblings = g_hash_table_lookup(children, GINT_TO_POINTER(process->parent));
    if (!siblings) {
        siblings = g_array_new(FALSE, FALSE, sizeof process->id);
        g_hash_table_insert(children, GINT_TO_POINTER(process->parent), siblings);
    }
    g_array_append_val(siblings, process->id);
    return true;
}

GHashTable *targets_list_children(void)
{
    GHashTable *children = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);

    process_scan(add_child, children);
    return children;
}

static bool is_stopped(pid_t pid)
{
    char state[2];

    process_field(pid, "status", "State:\t", state, sizeof state);
    return *state == 'T' || *state == 't';
}

static bool field_equals(pid_t pid, const char *file, const char *prefix, uint64_t number)
{
    char text[32];

    return process_field(pid, file, prefix, text, sizeof text) &&
           strtoull(text, NULL, 10) == number;
}

/* The files in /proc do not show the owner: they are root's if the process may not be dumped. */
static bool belongs_to(pid_t pid, uid_t owner)
{
    return field_equals(pid, "status", "Uid:", owner);
}

/* The port that the process's environment names. See client/endpoint.h for batch jobs' brokers. */
static uint64_t port_of(pid_t pid)
{
    char text[256];

    if (process_field(pid, "environ", VAR_JOB_BROKER "=", text, sizeof text) && strchr(text, '/'))
        return strtoull(strrchr(text, '/') + 1, NULL, 10);
    process_field(pid, "environ", VAR_PORT "=", text, sizeof text);
    return *text ? strtoull(text, NULL, 10) : NAMES_DEFAULT_PORT;
}

/* A client shows its job by a job tag, and any other process by the environment from agarun. */
static bool shows_job(pid_t pid, unsigned port, uint64_t job)
{
    return (field_equals(pid, "environ", VAR_JOB_ID "=", job) && port_of(pid) == port) ||
           job_tag_is_on(pid, port, job);
}

/* A broker from which /proc hides the process knows only its pid. */
static struct process_id id_of(const json_t *process)
{
    pid_t pid = (pid_t)CLAMP(number_of(process, "pid"), 0, INT_MAX);
    uint64_t started = (uint64_t)number_of(process, "started");

    return started ? (struct process_id){pid, started} : process_identify(pid);
}

bool targets_has_keeper(const json_t *job)
{
    struct process_id keeper = id_of(json_object_get(job, "keeper"));

    return process_is_running(keeper) && !is_stopped(keeper.pid);
}

static struct target *at(const struct targets *targets, unsigned position)
{
    return &g_array_index(targets->all, struct target, position);
}

static struct target *find(const struct targets *targets, struct process_id id)
{
    for (unsigned i = 0; i < targets->all->len; i++) {
        if (process_is_same(at(targets, i)->id, id))
            return at(targets, i);
    }
    return NULL;
}

static void add(struct targets *targets, struct target target)
{
    struct target *known = find(targets, target.id);

    if (known)
        known->is_trusted |= target.is_trusted;
    else if (target.id.pid != getpid() && process_is_running(target.id))
        g_array_append_val(targets->all, target);
}

static void add_named(struct targets *targets, const json_t *job, const char *key, bool is_helper)
{
    json_t *process;
    size_t i;

    json_array_foreach (json_object_get(job, key), i, process) {
        struct target target = {.id = id_of(process), .is_helper = is_helper};

        target.is_trusted = belongs_to(target.id.pid, targets->owner) &&
                            shows_job(target.id.pid, targets->port, targets->job);
        add(targets, target);
    }
}

static void add_children(struct targets *targets, struct target parent, GHashTable *children)
{
    const GArray *own = g_hash_table_lookup(children, GINT_TO_POINTER(parent.id.pid));

    for (unsigned i = 0; own && parent.is_trusted && i < own->len; i++) {
        struct process_id child = g_array_index(own, struct process_id, i);

        if (child.started >= parent.id.started)
            add(targets, (struct target){.id = child, .is_trusted = true});
    }
}

void targets_gather(struct targets *targets, const json_t *job, GHashTable *children)
{
    for (unsigned i = targets->all->len; i-- > 0;) {
        if (!process_is_running(at(targets, i)->id))
            g_array_remove_index(targets->all, i);
    }
    add_named(targets, job, "helpers", true);
    add_named(targets, job, "programs", false);
    for (unsigned i = 0; i < targets->all->len; i++)
        add_children(targets, *at(targets, i), children);
}

/* Returns false if the process is still running and could not be signalled. */
static bool send_signal(struct process_id id, uid_t owner, int number)
{
    return belongs_to(id.pid, owner) ? process_signal(id, number) : !process_is_running(id);
}

void targets_signal(struct targets *targets, int number, bool all)
{
    for (unsigned i = 0; i < targets->all->len; i++) {
        struct target *target = at(targets, i);
        int own = target->is_helper && !all ? SIGCONT : number;

        target->refused = !target->is_trusted || !send_signal(target->id, targets->owner, own);
        if (!target->refused && own == SIGTERM)
            send_signal(target->id, targets->owner, SIGCONT);
    }
}

bool targets_remain(const struct targets *targets)
{
    return targets->all->len > 0;
}

char *targets_out_of_reach(const struct targets *targets)
{
    GString *pids = g_string_new(NULL);

    for (unsigned i = 0; i < targets->all->len; i++) {
        if (at(targets, i)->refused && process_is_running(at(targets, i)->id))
            g_string_append_printf(pids, "%s%d", pids->len ? " " : "", at(targets, i)->id.pid);
    }
    return g_string_free(pids, FALSE);
}
