/* The board, by which a client can tell without a system call that the broker has nothing to say.
 *
 * It is memory that the broker writes and its local clients read. A client that has read as many
 * bytes as its slot shows, from a broker that is alive, would find its socket empty. */
#ifndef WIRE_BOARD_H
#define WIRE_BOARD_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define BOARD_SLOTS 65536

struct board {
    /* A robust futex, so the kernel itself wipes out the broker's thread id when that dies. */
    _Atomic uint32_t owner;
    _Atomic uint32_t sent[BOARD_SLOTS]; /* slot 0 is nobody's */
};

/* For the broker's thread. Returns NULL if this kernel cannot, or else a descriptor to pass on. */
struct board *board_create(int *fd);
void board_retire(struct board *board);

/* For clients. Closes the descriptor, and returns NULL if it is not a board. */
const struct board *board_map(int fd);
void board_unmap(const struct board *board);
bool board_is_alive(const struct board *board);

#endif
