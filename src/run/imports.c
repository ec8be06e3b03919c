#include "run/imports.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"
#include "run/command.h"

#define HEAD_SIZE (256 << 10) /* imports are near the start */
#define SHEBANG_SIZE 256
#define FILES_MAX 128
#define NAME_SIZE 256

#define ALLOCATOR_MODULE "adaptive_gpu_allocator.pytorch"

/* A breadth-first walk over a program's own Python files. */
struct walk {
    struct path root; /* where absolute imports are looked for, with its slash */
    struct path files[FILES_MAX];
    size_t count;
    bool found;
};

static bool is_regular(const char *path)
{
    struct stat file;

    return stat(path, &file) == 0 && S_ISREG(file.st_mode);
}

/* Only regular files, since reading a pipe would take the program's input. */
static char *read_head(const char *path, size_t size)
{
    int fd = is_regular(path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (fd < 0)
        return NULL;

    char *head = malloc(size + 1);
    ssize_t length = head ? read(fd, head, size) : -1;

    close(fd);
    if (head)
        head[length > 0 ? length : 0] = '\0';
    return head;
}

static struct path folder_of(const char *file)
{
    struct path folder;

    snprintf(folder.text, sizeof folder.text, "%.*s", (int)(text_base_name(file) - file), file);
    return folder;
}

static void add_file(struct walk *walk, const char *stem, const char *ending)
{
    struct path path = {""};

    text_append(path.text, sizeof path.text, "%s%s", stem, ending);
    if (walk->count == FILES_MAX || !is_regular(path.text))
        return;
    for (size_t i = 0; i < walk->count; i++) {
        if (strcmp(walk->files[i].text, path.text) == 0)
            return;
    }
    walk->files[walk->count++] = path;
}

/* Returns the module's path without its ending. */
static struct path add_module(struct walk *walk, const char *importer, const char *module)
{
    struct path stem = *module == '.' ? folder_of(importer) : walk->root;

    walk->found |= strcmp(module, ALLOCATOR_MODULE) == 0;
    for (module += *module == '.'; *module == '.'; module++)
        text_append(stem.text, sizeof stem.text, "../");
    for (; *module; module++)
        text_append(stem.text, sizeof stem.text, "%c", *module == '.' ? '/' : *module);
    add_file(walk, stem.text, ".py");
    add_file(walk, stem.text, "/__init__.py");
    return stem;
}

static void read_statement(struct walk *walk, const char *file, const char *statement)
{
    char package[NAME_SIZE] = "";
    char name[NAME_SIZE];
    int names = 0;

    if (text_starts_with(statement, "import "))
        names = (int)strlen("import ");
    else if (!text_starts_with(statement, "from ") ||
             sscanf(statement, "from %255s import%n", package, &names) != 1 || !names)
        return;
    if (*package)
        add_module(walk, file, package);
    for (const char *list = statement + names; text_next_item(&list, name, sizeof name);) {
        char *first = name + strspn(name, "( ");
        char module[2 * NAME_SIZE];

        first[strcspn(first, " )")] = '\0';
        snprintf(module, sizeof module, "%s%s%s", package,
                 *package && !text_ends_with(package, ".") ? "." : "", first);
        add_module(walk, file, module);
    }
}

static bool has_odd_triple_quotes(const char *line)
{
    bool odd = false;

    for (const char *at = line; (at = strpbrk(at, "\"'")); at++) {
        if (at[1] == at[0] && at[2] == at[0]) {
            odd = !odd;
            at += 2;
        }
    }
    return odd;
}

/* An indented import may never run, and one in a long string is only an example. */
static void read_source(struct walk *walk, const char *file, char *source)
{
    bool in_string = false;

    if (text_starts_with(source, "\xef\xbb\xbf"))
        source += strlen("\xef\xbb\xbf");
    for (char *line; (line = strsep(&source, "\r\n"));) {
        bool imports =
            !in_string && (text_starts_with(line, "import ") || text_starts_with(line, "from "));

        in_string ^= *line != '#' && has_odd_triple_quotes(line);
        line[strcspn(line, "#\"'")] = '\0';
        for (const char *statement; imports && (statement = strsep(&line, ";"));)
            read_statement(walk, file, statement + strspn(statement, " "));
    }
}

static void begin_walk(struct walk *walk, struct python_program program)
{
    walk->root.text[0] = '\0';
    walk->count = 0;
    walk->found = false;
    if (program.script) {
        walk->root = folder_of(program.script);
        add_file(walk, program.script, "");
    } else if (program.module) {
        add_file(walk, add_module(walk, "", program.module).text, "/__main__.py");
    } else if (program.code) {
        char *code = strdup(program.code);

        if (code)
            read_source(walk, "", code);
        free(code);
    }
}

static bool is_python_script(const char *executable)
{
    char *head = read_head(executable, SHEBANG_SIZE);
    bool python = head && text_starts_with(head, "#!") &&
                  memmem(head, strcspn(head, "\n"), "python", strlen("python"));

    free(head);
    return python;
}

bool imports_allocator(const char *executable, char *const *words)
{
    struct python_program program = command_python_program(words);
    static struct walk walk; /* large, and mostly never touched */

    if (!program.script && is_python_script(executable))
        program = (struct python_program){.script = executable};
    begin_walk(&walk, program);
    for (size_t i = 0; i < walk.count && !walk.found; i++) {
        char *source = read_head(walk.files[i].text, HEAD_SIZE);

        if (source)
            read_source(&walk, walk.files[i].text, source);
        free(source);
    }
    return walk.found;
}
