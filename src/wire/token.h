/* The secret that lets a client in over TCP, where the kernel cannot say who it is. */
#ifndef WIRE_TOKEN_H
#define WIRE_TOKEN_H

#include <stdbool.h>

#include "common/problem.h"

#define TOKEN_SIZE 65 /* 64 hexadecimal digits and a terminator */

int token_read(const char *path, char token[TOKEN_SIZE], struct problem *problem);

/* Reads the file, which is first made, for its owner alone, if it is missing. */
int token_ensure(const char *path, char token[TOKEN_SIZE], struct problem *problem);

/* Takes the same time wherever the two differ. */
bool token_matches(const char token[TOKEN_SIZE], const char *offered);

#endif
