#include "wire/board.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* No client can change the board, or make another fault on it. */
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL)

/* This replaces the thread's list of robust mutexes, of which the broker has none. */
static int own(struct board *board)
{
    static struct robust_list_head head;
    static struct robust_list entry = {&head.list};

    head.list.next = &entry;
    head.futex_offset = (long)((uintptr_t)&board->owner - (uintptr_t)&entry);
    board->owner = (uint32_t)gettid();
    return (int)syscall(SYS_set_robust_list, &head, sizeof head);
}

struct board *board_create(int *fd)
{
    struct board *board = MAP_FAILED;

    *fd = memfd_create("aga-board", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0)
        return NULL;
    if (ftruncate(*fd, sizeof *board) == 0)
        board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    if (board != MAP_FAILED && fcntl(*fd, F_ADD_SEALS, SEALS) == 0 && own(board) == 0)
        return board;
    if (board != MAP_FAILED)
        board_unmap(board);
    close(*fd);
    return NULL;
}

void board_retire(struct board *board)
{
    if (board)
        board->owner = 0;
}

const struct board *board_map(int fd)
{
    const struct board *board = MAP_FAILED;
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;

    if (seals >= 0 && (seals & F_SEAL_SHRINK) && fstat(fd, &file) == 0 &&
        file.st_size >= (off_t)sizeof *board)
        board = mmap(NULL, sizeof *board, PROT_READ, MAP_SHARED, fd, 0);
    close(fd);
    return board == MAP_FAILED ? NULL : board;
}

void board_unmap(const struct board *board)
{
    if (board)
        munmap((void *)board, sizeof *board);
}

bool board_is_alive(const struct board *board)
{
    return board->owner & FUTEX_TID_MASK;
}
