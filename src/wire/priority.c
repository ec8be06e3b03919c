#include "wire/priority.h"

static const char *const names[] = {"low", "normal", "high", NULL};
static const enum wire_priority priorities[] = {WIRE_LOW, WIRE_NORMAL, WIRE_HIGH};

int priority_parse(const char *text, void *field, struct problem *problem)
{
    int choice = options_choose(text, names, problem);

    if (choice < 0)
        return -1;
    *(enum wire_priority *)field = priorities[choice];
    return 0;
}

const char *priority_name(enum wire_priority priority)
{
    size_t choice = 0;

    while (priorities[choice] != priority && names[choice + 1])
        choice++;
    return names[choice];
}
