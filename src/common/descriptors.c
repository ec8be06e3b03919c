#include "common/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_close_range
#define SYS_close_range 436 /* on every architecture, since Linux 5.9 */
#endif

static bool is_among(int fd, const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (fds[i] == fd)
            return true;
    }
    return false;
}

/* Fails on the kernels of long-lived servers, which lack close_range(). */
static int close_gaps(const int *keep, size_t count)
{
    for (unsigned first = 0;;) {
        unsigned kept = UINT_MAX;

        for (size_t i = 0; i < count; i++) {
            if (keep[i] >= (int)first && (unsigned)keep[i] < kept)
                kept = (unsigned)keep[i];
        }
        if (kept > first && syscall(SYS_close_range, first, kept - 1, 0) < 0)
            return -1;
        if (kept == UINT_MAX)
            return 0;
        first = kept + 1;
    }
}

void descriptors_close_except(const int *keep, size_t count)
{
    DIR *listing = close_gaps(keep, count) < 0 ? opendir("/proc/self/fd") : NULL;

    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (entry->d_name[0] != '.' && fd != dirfd(listing) && !is_among(fd, keep, count))
            close(fd);
    }
    closedir(listing);
}

int descriptors_lift(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;

    int lifted = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return lifted;
}

struct ucred descriptors_peer(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1};

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer;
}
