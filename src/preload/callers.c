#include "preload/callers.h"

#include <execinfo.h>
#include <link.h>
#include <stdint.h>
#include <string.h>

#include "common/text.h"

#define FRAMES_FEW 16 /* enough for most calls, and each frame takes time */
#define FRAMES_MAX 64 /* cuDNN's own calls can be 30 deep */

/* Prefixes of file names. NVIDIA's and the system's libraries act on behalf of their caller. */
static const char *const nvidias[] = {"libcu", "libnv", "libnccl", NULL};
static const char *const systems[] = {"libaga-preload", "libc.", "libc-", "libpthread", "libstdc++",
                                      "libasan.",       "libdl", "ld-",   NULL};
static const char *const pytorchs[] = {"libtorch.", "libtorch_", "libc10", "libcaffe2",
                                       "libmagma",  "libaga.",   NULL};

struct search {
    uintptr_t address;
    const char *path;
};

static int look_in(struct dl_phdr_info *object, size_t size, void *data)
{
    struct search *search = data;

    (void)size;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

        if (segment->p_type == PT_LOAD &&
            search->address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
            search->path = object->dlpi_name;
            return 1;
        }
    }
    return 0;
}

/* dladdr() would also search the symbols, of which PyTorch has very many. */
static const char *file_at(const void *address)
{
    struct search search = {.address = (uintptr_t)address, .path = ""};

    dl_iterate_phdr(look_in, &search);

    const char *slash = strrchr(search.path, '/');
    return slash ? slash + 1 : search.path;
}

static bool is_among(const char *file, const char *const *beginnings)
{
    while (*beginnings && !text_starts_with(file, *beginnings))
        beginnings++;
    return *beginnings != NULL;
}

/* Returns false if the caller lies deeper. */
static bool find_within(int depth, struct caller *caller)
{
    void *frames[FRAMES_MAX];
    int count = backtrace(frames, depth);

    for (int i = 0; i < count; i++) {
        const char *file = file_at(frames[i]);

        if (is_among(file, nvidias)) {
            caller->is_direct = false;
            caller->is_from_runtime |= text_starts_with(file, "libcudart");
        } else if (!is_among(file, systems)) {
            caller->library = is_among(file, pytorchs) ? NULL : file;
            return true;
        }
    }
    return count < depth;
}

struct caller callers_find(void)
{
    struct caller caller = {.is_direct = true};

    if (!find_within(FRAMES_FEW, &caller))
        find_within(FRAMES_MAX, &caller);
    return caller;
}
