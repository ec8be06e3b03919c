#include "broker/gpus/selection.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/text.h"
#include "gpu/uuid.h"

#define ENTRY_SIZE 128

/* Returns -1 for other entries. Longer numbers are models, such as 4090. */
static int as_index(const char *entry)
{
    size_t digits = strspn(entry, "0123456789");

    return digits > 0 && digits <= 2 && !entry[digits] ? (int)strtol(entry, NULL, 10) : -1;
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

static bool is_slot_of(const struct survey_gpu *gpu, const char *entry)
{
    char name[32];

    snprintf(name, sizeof name, "%d:%d", gpu->card, gpu->slot);
    return gpu->instance && strcmp(name, entry) == 0;
}

static bool matches(const struct survey *machine, int index, const char *entry)
{
    const struct survey_gpu *gpu = &machine->gpus[index];
    const char *digits = uuid_digits(entry);

    if (as_index(entry) >= 0)
        return index == as_index(entry);
    if (uuid_has_prefix(entry))
        return *gpu->uuid && strncasecmp(uuid_digits(gpu->uuid), digits, strlen(digits)) == 0;
    return is_slot_of(gpu, entry) || names_model(gpu->name, entry);
}

static gpu_set match(const struct survey *machine, const char *entry)
{
    gpu_set found = 0;

    for (int index = 0; index < machine->gpu_count; index++)
        found |= matches(machine, index, entry) ? gpu_set_of(index) : 0;
    return found;
}

static gpu_set with_instances(const struct survey *machine, gpu_set gpus)
{
    GPU_SET_FOREACH (index, survey_instances(machine))
        gpus |= gpu_set_has(gpus, machine->gpus[index].card) ? gpu_set_of(index) : 0;
    return gpus;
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
        if (uuid_has_prefix(entry) && gpu_set_count(found) > 1)
            return problem_set(problem, "several GPUs' UUIDs begin with '%s'; give more of it",
                               entry);
        *gpus |= with_instances(machine, found);
    }
    return 0;
}

int selection_among(const struct survey *machine, const char *list, gpu_set managed, gpu_set *gpus,
                    struct problem *problem)
{
    if (selection_by_list(machine, list, gpus, problem) < 0)
        return -1;
    *gpus &= managed;
    if (!*gpus)
        return problem_set(
            problem, "the broker does not manage '%s'; 'gpu_assigner status' lists its GPUs", list);
    return 0;
}

/* CUDA does not count a card that NVML could not read. */
static gpu_set at_pci_index(const struct survey *machine, gpu_set seen, int position)
{
    gpu_set cards = 0;

    GPU_SET_FOREACH (index, seen & ~survey_instances(machine))
        cards |= *machine->gpus[index].uuid ? gpu_set_of(index) : 0;
    GPU_SET_FOREACH (index, cards) {
        int earlier = 0;

        GPU_SET_FOREACH (other, cards) {
            int order = strcasecmp(machine->gpus[other].bus, machine->gpus[index].bus);

            earlier += order < 0 || (order == 0 && other < index);
        }
        if (earlier == position)
            return gpu_set_of(index);
    }
    return 0;
}

gpu_set selection_by_mask_among(const struct survey *machine, const char *mask, gpu_set seen)
{
    char entry[ENTRY_SIZE];
    gpu_set gpus = 0;

    while (text_next_item(&mask, entry, sizeof entry)) {
        gpu_set found = 0;

        if (as_index(entry) >= 0)
            found = at_pci_index(machine, seen, as_index(entry));
        else if (uuid_has_prefix(entry))
            found = match(machine, entry);
        if (gpu_set_count(found) != 1)
            break;
        gpus |= found;
    }
    return with_instances(machine, gpus) & seen;
}

gpu_set selection_by_mask(const struct survey *machine, const char *mask)
{
    return selection_by_mask_among(machine, mask, survey_all(machine));
}

gpu_set selection_by_uuids(const struct survey *machine, const char *list)
{
    char uuid[ENTRY_SIZE];
    gpu_set gpus = 0;

    while (text_next_item(&list, uuid, sizeof uuid)) {
        int index = *uuid ? survey_index(machine, uuid) : -1;

        gpus |= index >= 0 ? gpu_set_of(index) : 0;
    }
    return gpus;
}
