#include "run/command.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"

static int why_not_executable(const char *path)
{
    struct stat file;

    if (stat(path, &file) < 0)
        return errno;
    return S_ISREG(file.st_mode) && access(path, X_OK) == 0 ? 0 : EACCES;
}

static int search_path(const char *name, struct path *found)
{
    const char *rest = getenv("PATH");
    int error = ENOENT;

    for (rest = rest ? rest : "/bin:/usr/bin"; rest && error;) {
        int length = (int)strcspn(rest, ":");

        snprintf(found->text, sizeof found->text, "%.*s%s%s", length, rest, length ? "/" : "",
                 name);

        int cause = why_not_executable(found->text);
        if (cause == 0 || (cause == EACCES && *name && access(found->text, F_OK) == 0))
            error = cause;
        rest = rest[length] ? rest + length + 1 : NULL;
    }
    return error;
}

static int explain(const char *name, int error, struct problem *problem)
{
    const char *remedy = "check its name and PATH";

    if (error == EACCES)
        remedy = "make it executable, or name its interpreter first";
    return problem_set(problem, "cannot run '%s': %s; %s", name, strerror(error), remedy);
}

int command_find(const char *name, struct path *found, struct problem *problem)
{
    text_copy(found->text, sizeof found->text, name);

    int error = strchr(name, '/') ? why_not_executable(name) : search_path(name, found);
    return error ? explain(name, error, problem) : 0;
}

static bool is_python(const char *word)
{
    const char *name = text_base_name(word);

    if (!text_starts_with(name, "python"))
        return false;
    name += strlen("python");
    return !name[strspn(name, "0123456789.t")];
}

/* Python's options may be run together, as in -um. */
static struct python_program parse_python_options(char *const *words)
{
    for (; *words && **words == '-'; words++) {
        const char *letter = (*words)[1] == '-' ? NULL : strpbrk(*words, "cmWX");

        if (!letter)
            continue;

        const char *value = letter[1] ? letter + 1 : *++words;
        if (!value || *letter == 'c')
            return (struct python_program){.code = value};
        if (*letter == 'm')
            return (struct python_program){.module = value};
    }
    return (struct python_program){.script = *words};
}

struct python_program command_python_program(char *const *words)
{
    for (; *words; words++) {
        if (is_python(*words))
            return parse_python_options(words + 1);
    }
    return (struct python_program){0};
}

const char *command_name(char *const *words)
{
    struct python_program python = command_python_program(words);

    if (python.module)
        return python.module;
    return text_base_name(python.script ? python.script : words[0]);
}

void command_execute(char *const *words)
{
    struct problem problem;

    execvp(words[0], words);
    if (errno == ENOENT)
        problem_format(&problem,
                       "cannot run '%s': it, or the interpreter that it names, is missing",
                       words[0]);
    else
        explain(words[0], errno, &problem);
    text_say("%s", problem.text);
    _exit(EXIT_FAILURE);
}
