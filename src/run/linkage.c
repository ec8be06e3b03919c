#include "run/linkage.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libaga.so"

static bool read_at(int fd, void *to, size_t size, uint64_t offset)
{
    return pread(fd, to, size, (off_t)offset) == (ssize_t)size;
}

static bool read_section(int fd, const Elf64_Ehdr *file, unsigned index, Elf64_Shdr *section)
{
    return read_at(fd, section, sizeof *section, file->e_shoff + index * sizeof *section);
}

static bool lists_library(int fd, const Elf64_Shdr *dynamic, const Elf64_Shdr *strings)
{
    char name[sizeof LIBRARY - 1];
    Elf64_Dyn entry;

    for (uint64_t at = 0;
         at < dynamic->sh_size && read_at(fd, &entry, sizeof entry, dynamic->sh_offset + at);
         at += sizeof entry) {
        if (entry.d_tag == DT_NEEDED &&
            read_at(fd, name, sizeof name, strings->sh_offset + entry.d_un.d_val) &&
            memcmp(name, LIBRARY, sizeof name) == 0)
            return true;
    }
    return false;
}

static bool needs_library(int fd)
{
    Elf64_Ehdr file;
    Elf64_Shdr section;
    Elf64_Shdr strings;

    if (!read_at(fd, &file, sizeof file, 0) || memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 ||
        file.e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    for (unsigned index = 0; index < file.e_shnum && read_section(fd, &file, index, &section);
         index++) {
        if (section.sh_type == SHT_DYNAMIC)
            return read_section(fd, &file, section.sh_link, &strings) &&
                   lists_library(fd, &section, &strings);
    }
    return false;
}

bool linkage_needs_libaga(const char *executable)
{
    int fd = open(executable, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return false;

    bool needed = needs_library(fd);
    close(fd);
    return needed;
}
