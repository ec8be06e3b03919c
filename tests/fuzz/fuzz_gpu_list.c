/* A list names only GPUs that exist, and just those that its entries name. Each line is one. */
#include "broker/gpus/selection.h"
#include "fuzz.h"

#define EVERY_GPU 0x7

static const struct survey machine = {
    .gpu_count = 3,
    .gpus =
        {
            {.uuid = "GPU-aa11", .name = "NVIDIA A100-SXM4-80GB", .bus = "00000000:3B:00.0"},
            {.uuid = "GPU-aa22", .name = "NVIDIA A10", .bus = "00000000:1A:00.0"},
            {.uuid = "GPU-bb33", .name = "NVIDIA GeForce RTX 4090", .bus = "00000000:AF:00.0"},
        },
};

/* 0 if it is refused. */
static gpu_set by_list(const char *list)
{
    struct problem problem = {0};
    gpu_set gpus;

    if (!fuzz_accepted(selection_by_list(&machine, list, &gpus, &problem), &problem))
        return 0;
    assert(gpus && !(gpus & ~EVERY_GPU));
    return gpus;
}

static void check_list(const char *list)
{
    g_autofree char *capitals = g_ascii_strup(list, -1);
    g_auto(GStrv) entries = g_strsplit(list, ",", -1);
    gpu_set together = 0;
    bool all_known = true;

    for (char **entry = entries; *entry; entry++) {
        together |= by_list(*entry);
        all_known &= by_list(*entry) != 0;
    }
    assert(by_list(list) == (all_known ? together : 0));
    assert(by_list(list) == by_list(capitals));
}

/* As for CUDA, what follows a bad entry counts for nothing. */
static void check_mask(const char *mask)
{
    g_autofree char *spoilt = g_strconcat(mask, ",-1,0,1,2", NULL);
    gpu_set gpus = selection_by_mask(&machine, mask);

    assert(!(gpus & ~EVERY_GPU) && selection_by_mask(&machine, spoilt) == gpus);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);

    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        check_list(line);
        check_mask(line);
    }
    return 0;
}
