/* gpu_assigner kernel: installs a Jupyter kernel spec whose kernels run under agarun. */
#include <errno.h>
#include <glib.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "admin/commands.h"
#include "admin/table.h"
#include "common/exit_codes.h"
#include "common/paths.h"
#include "common/variables.h"

#define DEFAULT_NAME "aga"
#define SPEC_FILE "kernel.json"
#define SPEC_KEY "adaptive_gpu_allocator" /* in the metadata of a spec that was installed here */

struct kernel_settings {
    const char *name;
    const char *python;
    const char *prefix;
    bool remove;
    char **options; /* for agarun */
};

/* Jupyter ignores other names, and does not tell upper from lower case. */
static int parse_name(const char *text, void *field, struct problem *problem)
{
    if (*text == '.' || text[strspn(text, G_CSET_a_2_z G_CSET_DIGITS "._-")])
        return problem_set(problem,
                           "'%s' is not a valid name; use a-z, 0-9, '-', '_' and inner dots", text);
    return option_text(text, field, problem);
}

static char *spec_folder(const struct kernel_settings *settings)
{
    const char *data = variables_get("JUPYTER_DATA_DIR");

    if (settings->prefix)
        return g_build_filename(settings->prefix, "share/jupyter/kernels", settings->name, NULL);
    if (data)
        return g_build_filename(data, "kernels", settings->name, NULL);
    return g_build_filename(g_get_user_data_dir(), "jupyter/kernels", settings->name, NULL);
}

static int check_replaceable(const char *file, struct problem *problem)
{
    json_auto_t *spec = json_load_file(file, 0, NULL);

    if (access(file, F_OK) < 0 || json_object_get(json_object_get(spec, "metadata"), SPEC_KEY))
        return 0;
    return problem_set(problem, "%s is a kernel that AGA did not install; choose another --name",
                       file);
}

static bool succeeds(char **command)
{
    int status;

    return g_spawn_sync(NULL, command, NULL, G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, NULL, NULL,
                        &status, NULL) &&
           status == 0;
}

/* A link is not followed, since that would lead out of a virtual environment. */
static char *find_python(const char *given, struct problem *problem)
{
    static char search[] =
        "import importlib.util as u; raise SystemExit(not u.find_spec('ipykernel'))";
    g_autofree char *found = g_find_program_in_path(given);

    if (!found) {
        problem_format(problem, "cannot find '%s'; name an interpreter with --python", given);
        return NULL;
    }
    if (!succeeds((char *[]){found, (char[]){"-c"}, search, NULL})) {
        problem_format(problem, "%s lacks ipykernel; install that with its pip, or give --python",
                       found);
        return NULL;
    }
    return g_canonicalize_filename(found, NULL);
}

static void add_words(GPtrArray *command, const char *const *words)
{
    for (; *words; words++)
        g_ptr_array_add(command, g_strdup(*words));
}

/* The user's options come after ours, and so override them. */
static GPtrArray *make_command(const struct kernel_settings *settings, const char *python)
{
    GPtrArray *command = g_ptr_array_new_with_free_func(g_free);
    struct path agarun = paths_command("agarun");

    add_words(command, (const char *[]){agarun.text, "--interactive", "--device", "gpu", "--name",
                                        "jupyter", NULL});
    add_words(command, (const char *const *)settings->options);
    add_words(command,
              (const char *[]){"--", python, "-m", "ipykernel_launcher", "-f", "{connection_file}",
                               "--ext", "adaptive_gpu_allocator._jupyter", NULL});
    return command;
}

/* A mistake would otherwise show only as a kernel that dies. agarun says what it is. */
static bool is_accepted(const struct kernel_settings *settings, const char *python)
{
    g_autoptr(GPtrArray) command = make_command(settings, python);

    g_ptr_array_insert(command, 1, g_strdup("--dry-run"));
    g_ptr_array_add(command, NULL);
    return succeeds((char **)command->pdata);
}

/* Returns NULL if a word is not UTF-8. */
static json_t *make_spec(const struct admin *admin, const struct kernel_settings *settings,
                         const char *python)
{
    g_autoptr(GPtrArray) command = make_command(settings, python);
    json_auto_t *words = json_array();
    json_auto_t *variables = json_object();
    const char *title = strcmp(settings->name, DEFAULT_NAME) == 0 ? "AGA" : settings->name;

    for (unsigned i = 0; i < command->len; i++) {
        if (json_array_append_new(words, json_string(command->pdata[i])) < 0)
            return NULL;
    }
    if (admin->port_given || variables_get(VAR_PORT))
        json_object_set_new(variables, VAR_PORT, json_sprintf("%u", admin->endpoint.port));
    return json_pack("{s:O, s:o, s:s, s:O, s:{s:b, s:b}}", "argv", words, "display_name",
                     json_sprintf("Python (%s)", title), "language", "python", "env", variables,
                     "metadata", "debugger", true, SPEC_KEY, true);
}

static int write_spec(const json_t *spec, const char *file, struct problem *problem)
{
    g_autoptr(GError) error = NULL;

    if (!spec)
        return problem_set(problem, "Jupyter takes only UTF-8; check the paths and the options");
    if (paths_make_parents(file) < 0)
        return problem_set(problem, "cannot create the folder of %s: %s; choose another --prefix",
                           file, strerror(errno));

    g_autofree char *text = json_dumps(spec, JSON_INDENT(2));
    if (!g_file_set_contents(file, text, -1, &error))
        return problem_set(problem, "%s; choose another --prefix", error->message);
    return 0;
}

static int install(const struct admin *admin, const struct kernel_settings *settings,
                   const char *file)
{
    struct problem problem;
    g_autofree char *python = find_python(settings->python, &problem);

    if (!python)
        return command_fail(EX_UNAVAILABLE, &problem);
    if (!is_accepted(settings, python))
        return EXIT_USAGE;

    json_auto_t *spec = make_spec(admin, settings, python);
    if (write_spec(spec, file, &problem) < 0)
        return command_fail(EX_CANTCREAT, &problem);
    table_print_line("Installed the kernel '%s' as %s",
                     json_string_value(json_object_get(spec, "display_name")), file);
    return EX_OK;
}

static int uninstall(const char *folder, const char *file)
{
    struct problem problem;

    if (unlink(file) < 0) {
        problem_format(&problem, "cannot remove %s: %s; check --name and --prefix", file,
                       strerror(errno));
        return command_fail(EX_NOINPUT, &problem);
    }
    rmdir(folder);
    table_print_line("Removed %s", file);
    return EX_OK;
}

/* Ends `words` at "--", and returns what follows that. */
static char **split_off_options(char **words)
{
    while (*words && strcmp(*words, "--") != 0)
        words++;
    if (*words)
        *words++ = NULL;
    return words;
}

#define FIELD(name) offsetof(struct kernel_settings, name)

int command_kernel(struct admin *admin, char **words)
{
    static const struct option_spec options[] = {
        {"--name", "NAME", parse_name, FIELD(name), "the kernel's name (" DEFAULT_NAME ")"},
        {"--python", "FILE", option_text, FIELD(python), "the kernel's interpreter (python3)"},
        {"--prefix", "DIR", option_text, FIELD(prefix),
         "install the kernel under DIR, for every user"},
        {"--remove", NULL, option_flag, FIELD(remove), "remove the kernel"},
        {0},
    };
    struct kernel_settings settings = {
        .name = DEFAULT_NAME, .python = "python3", .options = split_off_options(words)};
    struct problem problem;

    command_parse_operands("kernel", "[-- AGARUN-OPTION...]", options, words, &settings);
    if (*words) {
        problem_format(&problem, "unexpected '%s'; options for agarun come after '--'", *words);
        return command_fail(EXIT_USAGE, &problem);
    }

    g_autofree char *folder = spec_folder(&settings);
    g_autofree char *file = g_build_filename(folder, SPEC_FILE, NULL);

    if (check_replaceable(file, &problem) < 0)
        return command_fail(EX_CANTCREAT, &problem);
    return settings.remove ? uninstall(folder, file) : install(admin, &settings, file);
}
