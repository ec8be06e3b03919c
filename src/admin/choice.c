#include "admin/choice.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "admin/fields.h"
#include "common/exit_codes.h"
#include "common/text.h"
#include "common/variables.h"

static int find_user(const char *name, uid_t *uid, struct problem *problem)
{
    const struct passwd *user = getpwnam(name);
    uint64_t number = user ? user->pw_uid : 0;

    if (!user && quantity_parse_count(name, 0, UINT32_MAX - 1, &number, problem) < 0)
        return problem_set(problem, "--user: there is no user '%s'; give a name or a uid", name);
    *uid = (uid_t)number;
    return 0;
}

static int parse_ids(char **words, GArray *ids, struct problem *problem)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    uint64_t id;

    for (; *words; words++) {
        if (quantity_parse_count(*words, 1, INT64_MAX, &id, problem) < 0)
            return problem_set(
                problem, "'%s' is not a job's number; for names, write --name and quote a pattern",
                *words);
        if (g_hash_table_add(seen, g_memdup2(&id, sizeof id)))
            g_array_append_val(ids, id);
    }
    return 0;
}

static int check(char **words, struct choice *choice, struct problem *problem)
{
    if (parse_ids(words, choice->ids, problem) < 0)
        return -1;
    if (!*words && !choice_is_pattern(choice))
        return problem_set(problem, "no job is named; give numbers, --name GLOB or --mine");
    if (*words && choice_is_pattern(choice))
        return problem_set(problem, "give either numbers, or --name, --mine or --user");
    if (choice->mine && choice->user)
        return problem_set(problem, "--mine does not work with --user; drop one");
    if (choice->name && strlen(choice->name) > WIRE_NAME_MAX)
        return problem_set(problem, "--name: a pattern may have at most %d bytes; shorten it",
                           WIRE_NAME_MAX);
    return choice->user ? find_user(choice->user, &choice->uid, problem) : 0;
}

void choice_parse(const char *command, const struct option_spec *table, char **words,
                  struct choice *choice)
{
    struct problem problem;

    command_parse_operands(command, "[JOB...]", table, words, choice);
    choice->uid = geteuid();
    choice->ids = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    if (check(words, choice, &problem) < 0) {
        choice_clear(choice);
        exit(command_fail(EXIT_USAGE, &problem));
    }
}

void choice_clear(struct choice *choice)
{
    g_clear_pointer(&choice->ids, g_array_unref);
}

/* A pattern leaves out the job that the command runs in, which would wait for itself. */
static void take_ids(struct choice *choice, const json_t *ids)
{
    const char *inside = variables_get(VAR_JOB_ID);
    uint64_t own = inside ? g_ascii_strtoull(inside, NULL, 10) : 0;
    json_t *number;
    size_t i;

    json_array_foreach (ids, i, number) {
        uint64_t id = (uint64_t)json_integer_value(number);

        if (id != own)
            g_array_append_val(choice->ids, id);
    }
}

/* Having no jobs is fine, but a name that matches no job is probably a mistake. */
static int match(struct inquiry *inquiry, struct choice *choice)
{
    g_autofree char *pattern = g_utf8_make_valid(choice->name ? choice->name : "*", -1);
    json_t *arguments = json_pack("{s:s, s:o}", "name", pattern, "uid",
                                  choice->user ? json_integer(choice->uid) : json_null());
    json_t *answer = inquiry_call(inquiry, "match", arguments);
    const char *who = choice->user ? choice->user : "you";
    const char *has = choice->user ? "has" : "have";

    take_ids(choice, json_object_get(answer, "ids"));
    json_decref(answer);
    if (!choice->ids->len && choice->name) {
        text_say("%s %s no job named '%s'; 'gpu_assigner status' lists the jobs", who, has,
                 choice->name);
        return EX_NOINPUT;
    }
    if (!choice->ids->len)
        text_say("%s %s no jobs", who, has);
    return EX_OK;
}

int choice_act(struct admin *admin, struct choice *choice,
               int (*act)(struct inquiry *inquiry, struct choice *choice))
{
    struct inquiry inquiry;
    int code = inquiry_open(&inquiry, admin);

    if (code == EX_OK) {
        code = choice_is_pattern(choice) ? match(&inquiry, choice) : EX_OK;
        if (code == EX_OK)
            code = act(&inquiry, choice);
        inquiry_close(&inquiry);
    }
    choice_clear(choice);
    return code;
}
