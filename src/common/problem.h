/* The project's error convention: return -1 (or NULL) and leave one sentence for the user, which
 * names the cause and, where there is one, the remedy. */
#pragma once

struct problem {
    char text[512];
};

/* The arguments may include problem->text, to add to an earlier sentence. */
void problem_format(struct problem *problem, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* A macro, so that compilers and analysers see the -1. */
#define problem_set(...) (problem_format(__VA_ARGS__), -1)
