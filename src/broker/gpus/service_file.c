/* The file is a JSON object with a member for each UUID, such as
 * {"drained": true, "reason": "fan", "fault": "Xid 48 ...", "boot": "..."}. */
#include "broker/gpus/service_file.h"

#include <jansson.h>
#include <stdatomic.h>

#include "broker/base/log.h"
#include "broker/base/usage.h"

struct service_file {
    char *path;
    json_t *entries; /* also those of GPUs that this broker does not manage */
    GThreadPool *writer;
    atomic_int unwritten;
    atomic_bool failed;
};

static void write_text(void *text, void *context)
{
    struct service_file *file = context;
    g_autoptr(GError) error = NULL;

    file->failed = !g_file_set_contents(file->path, text, -1, &error);
    if (error)
        log_line(LOG_EVENT, "the GPUs' states will not outlast this broker: %s", error->message);
    free(text);
    file->unwritten--;
}

static json_t *load(const char *path, struct problem *problem)
{
    json_error_t error;

    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return json_object();

    json_t *entries = json_load_file(path, 0, &error);
    if (json_is_object(entries))
        return entries;
    problem_format(problem,
                   "cannot read which GPUs are out of service from %s (%s); remove it to put them "
                   "all in service",
                   path, entries ? "it is not an object" : error.text);
    json_decref(entries);
    return NULL;
}

static const char *text_of(const json_t *entry, const char *key)
{
    return json_string_value(json_object_get(entry, key));
}

static void restore(const struct service_file *file, struct cards *cards, int index)
{
    const json_t *entry = json_object_get(file->entries, cards->machine->gpus[index].uuid);

    if (json_is_true(json_object_get(entry, "drained")))
        cards_drain(cards, index, text_of(entry, "reason"));
    if (text_of(entry, "fault") && g_strcmp0(text_of(entry, "boot"), usage_boot_id()) == 0)
        cards_fail(cards, index, text_of(entry, "fault"));
}

struct service_file *service_file_open(const char *folder, struct cards *cards,
                                       struct problem *problem)
{
    g_autofree char *path = g_build_filename(folder, "service.json", NULL);
    json_t *entries = load(path, problem);

    if (!entries)
        return NULL;

    struct service_file *file = g_new0(struct service_file, 1);
    file->path = g_steal_pointer(&path);
    file->entries = entries;
    file->writer = g_thread_pool_new(write_text, file, 1, FALSE, NULL);
    GPU_SET_FOREACH (index, cards->managed)
        restore(file, cards, index);
    return file;
}

void service_file_close(struct service_file *file)
{
    if (!file)
        return;
    g_thread_pool_free(file->writer, FALSE, TRUE);
    json_decref(file->entries);
    g_free(file->path);
    g_free(file);
}

void service_file_save(struct service_file *file, const struct cards *cards)
{
    GPU_SET_FOREACH (index, cards->managed) {
        const char *uuid = cards->machine->gpus[index].uuid;

        json_object_del(file->entries, uuid);
        if (gpu_set_has(cards->drained | cards->failed, index))
            json_object_set_new(file->entries, uuid,
                                json_pack("{s:b, s:s?, s:s?, s:s}", "drained",
                                          gpu_set_has(cards->drained, index), "reason",
                                          cards->reasons[index], "fault", cards->faults[index],
                                          "boot", usage_boot_id()));
    }
    file->unwritten++;
    g_thread_pool_push(file->writer, json_dumps(file->entries, JSON_INDENT(2)), NULL);
}

bool service_file_is_settled(const struct service_file *file)
{
    return !file->unwritten;
}

bool service_file_has_failed(const struct service_file *file)
{
    return file->failed;
}
