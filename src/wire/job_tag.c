#include "wire/job_tag.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/process.h"

#define NAME "aga-badge-%u-%" PRIu64
#define NAME_SIZE 80

void *job_tag_create(unsigned port, uint64_t job)
{
    char name[NAME_SIZE];

    snprintf(name, sizeof name, NAME, port, job);

    int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd < 0)
        return NULL;

    void *tag = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
    close(fd);
    return tag == MAP_FAILED ? NULL : tag;
}

void job_tag_remove(void *tag)
{
    if (tag)
        munmap(tag, 1);
}

/* Only a mapping with no access counts: an older broker can make its clients map a readable file
 * under a name of its choice. */
static bool is_job_tag(const char *line, void *path)
{
    int path_at = 0;

    sscanf(line, "%*s ---p %*s %*s %*s %n", &path_at);
    return path_at && strcmp(line + path_at, path) == 0;
}

bool job_tag_is_on(pid_t pid, unsigned port, uint64_t job)
{
    char path[NAME_SIZE];

    snprintf(path, sizeof path, "/memfd:" NAME " (deleted)\n", port, job);
    return process_search(pid, "maps", is_job_tag, path);
}
