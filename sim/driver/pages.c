/* System calls on pages. */
#include "driver/pages.h"

#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
    MOST_SPARES = 256, /* granules */
    SMALLEST_PAGE = 4096,
};

atomic_uint pages_movers;

static char *spares; /* a stack of granules */
static size_t spare_count;

static CUresult outcome(const void *mapping)
{
    return mapping == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

size_t pages_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

char *pages_reserve(size_t size)
{
    char *loose = mmap(NULL, size + GRANULE, PROT_NONE, ANONYMOUS, -1, 0);
    if (loose == MAP_FAILED)
        return NULL;
    char *start = (char *)round_up((uintptr_t)loose, GRANULE);
    if (start > loose)
        munmap(loose, (size_t)(start - loose));
    munmap(start + size, (size_t)(loose + GRANULE - start));
    return start;
}

CUresult pages_forbid(char *at, size_t size)
{
    return outcome(mmap(at, size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0));
}

CUresult pages_renew(char *at, size_t size)
{
    TRY(outcome(mmap(at, size, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_FIXED, -1, 0)));
    madvise(at, size, MADV_DONTFORK);
    return CUDA_SUCCESS;
}

CUresult pages_attach(char *at, size_t size, int file, int protection)
{
    TRY(outcome(mmap(at, size, protection, MAP_SHARED | MAP_FIXED, file, 0)));
    madvise(at, size, MADV_DONTFORK);
    return CUDA_SUCCESS;
}

/* A granule at a time, since the kernel moves only what came from one mapping. */
CUresult pages_move(char *at, size_t size, char *from)
{
    for (size_t offset = 0; offset < size; offset += GRANULE)
        TRY(outcome(mremap(from + offset, GRANULE, GRANULE,
                           MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, at + offset)));
    return CUDA_SUCCESS;
}

static bool is_filled(char *granule)
{
    unsigned char resident[GRANULE / SMALLEST_PAGE] = {0};
    return mincore(granule, GRANULE, resident) == 0 && !memchr(resident, 0, GRANULE / pages_size());
}

void pages_keep_spare(char *at, size_t size)
{
    if (!spares)
        spares = pages_reserve(MOST_SPARES * GRANULE);
    for (char *end = at + size; spares && at < end && spare_count < MOST_SPARES; at += GRANULE)
        if (is_filled(at) &&
            pages_move(spares + spare_count * GRANULE, GRANULE, at) == CUDA_SUCCESS)
            spare_count++;
}

/* Spoils part of each page, since old contents would hide a program's failure to copy its data back
 * in. Wiping the whole page would take as long as a copy, which is not so on a GPU. */
CUresult pages_supply(char *at, size_t size)
{
    TRY(pages_renew(at, size));
    for (char *end = at + size; at < end && spare_count > 0; at += GRANULE) {
        TRY(pages_move(at, GRANULE, spares + --spare_count * GRANULE));
        for (char *page = at; page < at + GRANULE; page += SMALLEST_PAGE)
            memset(page, 0, sizeof(uint64_t));
    }
    return CUDA_SUCCESS;
}

static CUresult transfer(char *at, size_t size, int file)
{
    size_t page = pages_size();
    while (pages_movers > 0)
        sched_yield();
    for (size_t offset = 0; offset < size; offset += page) {
        const char *bytes = at + offset;
        bool blank = bytes[0] == 0 && memcmp(bytes, bytes + 1, page - 1) == 0;
        if (!blank && pwrite(file, bytes, page, (off_t)offset) != (ssize_t)page)
            return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return pages_attach(at, size, file, PROT_READ | PROT_WRITE);
}

CUresult pages_share(char *at, size_t size, int *file)
{
    REQUIRE(size > 0);
    int made = memfd_create("aga-sim", MFD_CLOEXEC);
    if (made < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    if (ftruncate(made, (off_t)size) < 0 || (at && transfer(at, size, made) != CUDA_SUCCESS)) {
        close(made);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *file = made;
    return CUDA_SUCCESS;
}
