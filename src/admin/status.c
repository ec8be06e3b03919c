/* gpu_assigner status. The table is drawn from the JSON, so the two cannot disagree. */
#include <glib.h>
#include <stdio.h>
#include <string.h>
#include <sysexits.h>

#include "admin/contact.h"
#include "admin/table.h"
#include "common/quantity.h"
#include "common/text.h"

#define NAME_WIDTH 40 /* characters; --json has the rest */

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

static long long number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static struct quantity_text duration_of(const json_t *object, const char *key)
{
    return quantity_duration(number_of(object, key) * 1000);
}

static bool lists_gpu(const json_t *job, const char *key, const json_t *gpu)
{
    json_t *uuid;
    size_t i;

    json_array_foreach (json_object_get(job, key), i, uuid) {
        if (json_equal(uuid, json_object_get(gpu, "uuid")))
            return true;
    }
    return false;
}

static void print_plain(const char *text)
{
    char plain[1024];

    text_plain(plain, sizeof plain, text);
    puts(plain);
}

static void print_heading(const json_t *status)
{
    g_autofree char *running =
        g_strdup_printf("GPU assigner is running on %s:%lld (pid=%lld)", text_of(status, "address"),
                        number_of(status, "port"), number_of(status, "pid"));
    json_t *note;
    size_t i;

    print_plain(running);
    if (json_is_true(json_object_get(status, "simulated")))
        puts("Its GPUs are simulated.");
    json_array_foreach (json_object_get(status, "notes"), i, note) {
        g_autofree char *line = g_strdup_printf("Note: %s.", json_string_value(note));

        print_plain(line);
    }
}

static const char *separator(const GString *words)
{
    return words->len ? ", " : "";
}

static char *describe_users(const json_t *gpu, const json_t *jobs)
{
    const char *state = text_of(gpu, "state");
    GString *words = g_string_new(NULL);
    json_t *entry;
    size_t i;

    if (strcmp(state, "granted") != 0)
        g_string_append(words, strcmp(state, "inherited") ? state : "an earlier broker's jobs");
    json_array_foreach (jobs, i, entry) {
        bool offered = lists_gpu(entry, "offered", gpu);

        if (offered || lists_gpu(entry, "gpus", gpu))
            g_string_append_printf(words, "%s%sjob %lld (%s)", separator(words),
                                   offered ? "offered to " : "", number_of(entry, "id"),
                                   text_of(entry, "user"));
    }
    json_array_foreach (json_object_get(gpu, "foreign"), i, entry)
        g_string_append_printf(words, "%spid %lld (%s, %s, no grant)", separator(words),
                               number_of(entry, "pid"), text_of(entry, "user"),
                               quantity_size((uint64_t)number_of(entry, "memory")).text);
    return g_string_free(words, FALSE);
}

static void print_gpus(const json_t *gpus, const json_t *jobs)
{
    static const char *const headings[] = {"GPU", "UUID", "MODEL", "GRANTED", "USED BY", NULL};
    struct table *table = table_new(headings);
    json_t *gpu;
    size_t i;

    json_array_foreach (gpus, i, gpu) {
        g_autofree char *users = describe_users(gpu, jobs);

        table_add(table, "%lld", number_of(gpu, "index"));
        table_add(table, "%.12s", text_of(gpu, "uuid"));
        table_add(table, "%s", text_of(gpu, "name"));
        table_add(table, "%s/%s", quantity_size((uint64_t)number_of(gpu, "memory_granted")).text,
                  quantity_size((uint64_t)number_of(gpu, "memory_total")).text);
        table_add(table, "%s", users);
    }
    table_print(table);
}

static char *describe_standing(const json_t *job, const json_t *gpus)
{
    GString *words = g_string_new(text_of(job, "request"));
    double speed_up =
        json_number_value(json_object_get(json_object_get(job, "estimate"), "speed_up"));
    const char *lead = " on ";
    json_t *gpu;
    size_t i;

    json_array_foreach (gpus, i, gpu) {
        if (lists_gpu(job, "gpus", gpu)) {
            g_string_append_printf(words, "%s%lld", lead, number_of(gpu, "index"));
            lead = ",";
        }
    }
    json_array_foreach (gpus, i, gpu) {
        if (number_of(job, "memory_parked") && lists_gpu(job, "home", gpu))
            g_string_append_printf(words, "%s%s parked from GPU %lld", separator(words),
                                   quantity_size((uint64_t)number_of(job, "memory_parked")).text,
                                   number_of(gpu, "index"));
    }
    if (number_of(job, "place"))
        g_string_append_printf(words, ", number %lld", number_of(job, "place"));
    if (number_of(job, "starts_in"))
        g_string_append_printf(words, ", starts in about %s", duration_of(job, "starts_in").text);
    if (number_of(job, "time_left") && json_array_size(json_object_get(job, "gpus")))
        g_string_append_printf(words, ", at most %s more", duration_of(job, "time_left").text);
    if (speed_up > 0)
        g_string_append_printf(words, "%sspeed-up %.1fx", separator(words), speed_up);
    if (*text_of(job, "reason"))
        g_string_append_printf(words, "%s%s", words->len ? ": " : "", text_of(job, "reason"));
    return g_string_free(words, FALSE);
}

static void print_jobs(const json_t *gpus, const json_t *jobs)
{
    static const char *const headings[] = {"JOB", "USER",     "NAME",         "STATE",
                                           "FOR", "PRIORITY", "HAS OR WANTS", NULL};
    struct table *table = table_new(headings);
    json_t *job;
    size_t i;

    json_array_foreach (jobs, i, job) {
        g_autofree char *standing = describe_standing(job, gpus);
        g_autofree char *name = g_utf8_substring(
            text_of(job, "name"), 0, MIN(g_utf8_strlen(text_of(job, "name"), -1), NAME_WIDTH));

        table_add(table, "%lld", number_of(job, "id"));
        table_add(table, "%s", text_of(job, "user"));
        table_add(table, "%s%s", name, strcmp(name, text_of(job, "name")) ? "..." : "");
        table_add(table, "%s", text_of(job, "state"));
        table_add(table, "%s", duration_of(job, "seconds").text);
        table_add(table, "%s", text_of(job, "priority"));
        table_add(table, "%s", standing);
    }
    table_print(table);
}

int command_status(struct admin *admin, char **words)
{
    static const struct option_spec options[] = {
        {"--json", NULL, option_flag, 0, "print JSON"},
        {0},
    };
    struct wire_message welcome;
    struct link link;
    json_t *status;
    bool json = false;

    command_parse("status", options, words, &json);

    int code = contact_open(admin, &link, &welcome);
    if (code != EX_OK)
        return code;
    code = contact_request(&link, WIRE_STATUS, EX_UNAVAILABLE, &status);
    link_close(&link);
    if (code != EX_OK)
        return code;
    if (json) {
        json_dumpf(status, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
        putchar('\n');
    } else {
        print_heading(status);
        print_gpus(json_object_get(status, "gpus"), json_object_get(status, "jobs"));
        print_jobs(json_object_get(status, "gpus"), json_object_get(status, "jobs"));
    }
    json_decref(status);
    return EX_OK;
}
