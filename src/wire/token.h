/* The secret that lets a client in over TCP, where the kernel cannot say who it is. */
#pragma once

#include <stdbool.h>

#include "common/problem.h"

#define TOKEN_SIZE 65 /* 64 hexadecimal digits and a terminator */

int token_read(const char *path, char token[TOKEN_SIZE], struct problem *problem);

/* Reads the file. If it is missing, first creates it, readable by its owner alone. */
int token_ensure(const char *path, char token[TOKEN_SIZE], struct problem *problem);

/* Takes the same time wherever the two differ. */
bool token_matches(const char token[TOKEN_SIZE], const char *offered);
