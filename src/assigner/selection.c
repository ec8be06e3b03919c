#include "assigner/selection.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/text.h"

#define ENTRY_SIZE 128

/* Returns -1 for other entries. Longer numbers are models, such as 4090. */
static int as_index(const char *entry)
{
    size_t digits = strspn(entry, "0123456789");

    return digits > 0 && digits <= 2 && !entry[digits] ? (int)strtol(entry, NULL, 10) : -1;
}

static bool is_uuid(const char *entry)
{
    return strncasecmp(entry, "GPU-", 4) == 0;
}

/* "A10" must not pick an A100, nor "L4" an L40. */
static bool names_model(const char *name, const char *entry)
{
    size_t length = strlen(entry);

    for (const char *at = name; length && (at = strcasestr(at, entry)); at++) {
        if (!isdigit((unsigned char)at[length]))
            return true;
    }
    return false;
}

static gpu_set match(const struct survey *machine, const char *entry)
{
    gpu_set found = 0;

    for (int index = 0; index < machine->gpu_count; index++) {
        const struct survey_gpu *gpu = &machine->gpus[index];
        bool matches;

        if (as_index(entry) >= 0)
            matches = index == as_index(entry);
        else if (is_uuid(entry))
            matches = strncasecmp(gpu->uuid, entry, strlen(entry)) == 0;
        else
            matches = names_model(gpu->name, entry);
        found |= matches ? gpu_set_of(index) : 0;
    }
    return found;
}

int selection_by_list(const struct survey *machine, const char *list, gpu_set *gpus,
                      struct problem *problem)
{
    char entry[ENTRY_SIZE];

    for (*gpus = 0; text_next_item(&list, entry, sizeof entry);) {
        gpu_set found = match(machine, entry);

        if (!found)
            return problem_set(problem,
                               "no GPU here is '%s'; give an index, a UUID or a model's name, as "
                               "'gpu_assigner status' or 'nvidia-smi -L' lists them",
                               entry);
        if (is_uuid(entry) && gpu_set_count(found) > 1)
            return problem_set(problem, "several GPUs' UUIDs begin with '%s'; give more of it",
                               entry);
        *gpus |= found;
    }
    return 0;
}

static gpu_set at_pci_index(const struct survey *machine, const char *entry)
{
    for (int index = 0; index < machine->gpu_count; index++) {
        if (survey_pci_index(machine, index) == as_index(entry))
            return gpu_set_of(index);
    }
    return match(machine, entry);
}

gpu_set selection_by_mask(const struct survey *machine, const char *mask)
{
    char entry[ENTRY_SIZE];
    gpu_set gpus = 0;

    while (text_next_item(&mask, entry, sizeof entry)) {
        gpu_set found = 0;

        if (as_index(entry) >= 0)
            found = at_pci_index(machine, entry);
        else if (is_uuid(entry))
            found = match(machine, entry);
        if (gpu_set_count(found) != 1)
            break;
        gpus |= found;
    }
    return gpus;
}
