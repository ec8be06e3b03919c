#include "common/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

static bool is_among(int fd, const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (fds[i] == fd)
            return true;
    }
    return false;
}

/* By way of /proc, since the kernels of long-lived servers lack close_range(). */
void descriptors_close_except(const int *keep, size_t count)
{
    DIR *listing = opendir("/proc/self/fd");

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
