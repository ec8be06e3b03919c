#include "broker/control/supply.h"

#include "broker/jobs/foreign.h"
#include "broker/jobs/grants.h"
#include "broker/persist/recovery.h"

void supply_update(struct broker *broker, gpu_set gpus)
{
    GPU_SET_FOREACH (index, gpus) {
        const struct survey_gpu *card = &broker->cards.machine->gpus[index];
        struct sched_gpu gpu = {
            .memory = card->memory,
            .reserve = cards_reserve(&broker->cards, index),
            .resident = processes_residents(&broker->processes, index, 0).memory,
            .indivisible = card->exclusive,
            .closed = cards_is_closed(&broker->cards, index) || recovery_is_registering(broker),
            .recovering = gpu_set_has(broker->cards.inherited, index),
        };

        foreign_adjust(broker, index, &gpu);
        grants_step(broker, (struct sched_event){.type = SCHED_UPDATE,
                                                 .index = index,
                                                 .gpu = gpu,
                                                 .distances = card->distances});
    }
}

gpu_set supply_busy(const struct broker *broker)
{
    gpu_set busy = broker->cards.inherited;

    GPU_SET_FOREACH (index, broker->cards.managed)
        busy |= sched_holder_count(broker->sched, index) ? gpu_set_of(index) : 0;
    return busy;
}
