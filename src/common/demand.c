#include "common/demand.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"

/* Far more than any machine has, yet small enough to count in an unsigned. */
#define MOST_GPUS (UINT64_C(1000000) * DEMAND_ONE_GPU)

int demand_check(struct demand demand, struct problem *problem)
{
    if (demand.gpus > MOST_GPUS)
        return problem_set(problem, "no machine has so many GPUs; ask for fewer");
    if (demand.gpus > DEMAND_ONE_GPU && demand.gpus % DEMAND_ONE_GPU)
        return problem_set(problem, "only one GPU can be split; ask for a whole number of GPUs, "
                                    "or a fraction below 1");
    if (demand.gpus > DEMAND_ONE_GPU && demand.memory)
        return problem_set(problem, "a memory share is part of one GPU; ask for memory or for "
                                    "several GPUs, not both");
    return 0;
}

static struct quantity_text describe_fraction(uint64_t millionths)
{
    struct quantity_text out;
    int length = snprintf(out.text, sizeof out.text, "0.%06u", (unsigned)millionths);

    while (out.text[length - 1] == '0')
        out.text[--length] = '\0';
    return out;
}

struct quantity_text demand_describe(struct demand demand)
{
    struct quantity_text out;

    if (demand_is_share(demand)) {
        out = demand.memory ? quantity_size(demand.memory) : describe_fraction(demand.gpus);
        text_append(out.text, sizeof out.text, " of a GPU");
    } else {
        unsigned count = demand_count(demand);
        snprintf(out.text, sizeof out.text, "%u GPU%s", count, count > 1 ? "s" : "");
    }
    return out;
}
