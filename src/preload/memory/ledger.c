#include "preload/memory/ledger.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/descriptors.h"
#include "common/gpu_set.h"
#include "common/hash.h"
#include "common/text.h"
#include "common/variables.h"
#include "preload/locked.h"

#define LINES 1024 /* far more contexts than fit on a card */
#define FILE_NAME "/memfd:aga-ledger-"

struct line {
    _Atomic uint64_t gpu;
    _Atomic uint64_t bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct ledger {
    bool opened;
    int fd;
    struct line *lines; /* NULL if the file is out of reach */
    struct own {
        uint64_t gpu;
        uint64_t bytes;
        struct line *line;
    } own[GPU_MAX];
} ledger;

static uint64_t key_of(const char *uuid)
{
    return hash_add(HASH_EMPTY, uuid, strlen(uuid));
}

/* A child must not keep its parent's lines alive. */
static void forget_in_child(void)
{
    if (ledger.lines) {
        munmap(ledger.lines, LINES * sizeof *ledger.lines);
        close(ledger.fd);
    }
    ledger = (struct ledger){0};
    pthread_mutex_init(&lock, NULL);
}

/* The path holds a pid, which may have passed to another process. */
static bool is_a_ledger(const char *path)
{
    char target[sizeof FILE_NAME] = "";

    return path && readlink(path, target, sizeof target - 1) > 0 && strcmp(target, FILE_NAME) == 0;
}

static void open_once(void)
{
    static atomic_flag registered = ATOMIC_FLAG_INIT;
    const char *path = variables_get(VAR_JOB_LEDGER);
    size_t size = LINES * sizeof *ledger.lines;

    if (ledger.opened)
        return;
    ledger.opened = true;
    if (!atomic_flag_test_and_set(&registered))
        pthread_atfork(NULL, NULL, forget_in_child);
    ledger.fd = is_a_ledger(path) ? descriptors_lift(open(path, O_RDWR | O_CLOEXEC)) : -1;
    if (ledger.fd < 0)
        return;

    void *lines = ftruncate(ledger.fd, (off_t)size) < 0
                      ? MAP_FAILED
                      : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ledger.fd, 0);
    if (lines == MAP_FAILED)
        close(ledger.fd);
    else
        ledger.lines = lines;
}

static struct flock lock_on(int line)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = line, .l_len = 1};
}

static bool is_own(const struct line *line)
{
    for (int i = 0; i < GPU_MAX && ledger.own[i].gpu; i++) {
        if (ledger.own[i].line == line)
            return true;
    }
    return false;
}

static struct line *claim_line(uint64_t gpu)
{
    for (int i = 0; ledger.lines && i < LINES; i++) {
        struct flock claim = lock_on(i);
        struct line *line = &ledger.lines[i];

        if (!is_own(line) && fcntl(ledger.fd, F_OFD_SETLK, &claim) == 0) {
            line->bytes = 0;
            line->gpu = gpu;
            return line;
        }
    }
    return NULL;
}

/* The entry for the GPU, or else the first that is unused. */
static struct own *own_entry(uint64_t gpu)
{
    struct own *own = ledger.own;

    while (own->gpu && own->gpu != gpu && own < &ledger.own[GPU_MAX - 1])
        own++;
    return own;
}

void ledger_post(const char *uuid, uint64_t bytes)
{
    uint64_t gpu = key_of(uuid);

    LOCKED(lock);
    open_once();

    struct own *own = own_entry(gpu);
    if (!own->gpu)
        *own = (struct own){.gpu = gpu, .line = claim_line(gpu)};
    own->bytes = bytes;
    if (own->line)
        own->line->bytes = bytes;
}

static bool is_of_another_process(int line)
{
    struct flock holder = lock_on(line);

    return fcntl(ledger.fd, F_OFD_GETLK, &holder) == 0 && holder.l_type != F_UNLCK;
}

uint64_t ledger_total(const char *uuid)
{
    uint64_t gpu = key_of(uuid);

    LOCKED(lock);
    open_once();

    const struct own *own = own_entry(gpu);
    uint64_t total = own->bytes;

    for (int i = 0; ledger.lines && i < LINES; i++) {
        const struct line *line = &ledger.lines[i];

        if (line->gpu == gpu && line != own->line && is_of_another_process(i))
            total += line->bytes;
    }
    return total;
}
