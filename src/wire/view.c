#include "wire/view.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/text.h"

#define KNOWN (UINT64_C(1) << 63)

/* A bit for the minor number of each usable /dev/nvidiaN. faccessat() obeys the device cgroup
 * and, unlike open(), does not wake the card. */
uint64_t view_of_process(void)
{
    DIR *devices = opendir("/dev");
    uint64_t view = KNOWN;

    if (!devices)
        return view;
    for (const struct dirent *entry; (entry = readdir(devices));) {
        const char *name = entry->d_name;
        int folder = dirfd(devices);
        struct stat device;

        if (text_starts_with(name, "nvidia") && isdigit((unsigned char)name[sizeof "nvidia" - 1]) &&
            folder >= 0 && faccessat(folder, name, R_OK | W_OK, 0) == 0 &&
            fstatat(folder, name, &device, 0) == 0)
            view |= UINT64_C(1) << (minor(device.st_rdev) % 63);
    }
    closedir(devices);
    return view;
}
