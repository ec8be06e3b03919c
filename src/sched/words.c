/* Reasons, as users read them. */
#include "sched/admission.h"
#include "sched/suspend.h"

const char *sched_reason_words(enum sched_reason reason)
{
    static const char *const words[SCHED_REASON_COUNT] = {
        [SCHED_TAKEN] = "every GPU that it can use is taken",
        [SCHED_TOO_FEW] = "too few GPUs are free",
        [SCHED_NO_ROOM] = "no GPU has that much room",
        [SCHED_CLOSED] = "its GPUs are out of service, or have an earlier broker's jobs",
        [SCHED_FOREIGN] = "a process without a grant is in its way; see gpu_assigner status",
        [SCHED_BEHIND] = "an earlier job is first",
        [SCHED_RESERVED] = "an earlier job is first, and is gathering several GPUs",
        [SCHED_USER_LIMIT] = "its user would hold more GPUs than one user may",
        [SCHED_KEPT] = "the GPUs with room for it are kept for jobs that declare a short --time",
        [SCHED_CLEARING] = "another job has been asked to move off for it",
        [SCHED_SILENT] = "it has not answered the broker, so others go first until it does",
        [SCHED_ITS_TURN] = "its turn came",
        [SCHED_BACKFILL] = "it should end before an earlier job needs the GPU",
        [SCHED_OVERDUE] = "it has waited longest, and was passed over",
        [SCHED_BY_PRIORITY] = "it has a higher priority",
        [SCHED_BY_FAIR_SHARE] = "its user has had less of the GPUs",
        [SCHED_BY_GAIN] = "it gains more from a GPU",
        [SCHED_BY_LENGTH] = "it is likely to end much sooner than the job that had the GPU",
        [SCHED_TRIAL] = "it is on trial, to measure what it gains from a GPU",
        [SCHED_TRIAL_OVER] = "it lent the GPU for a trial, which is over",
        [SCHED_LAPSED] = "it did not take its offer in time",
        [SCHED_NOT_NEEDED] = "its GPU is no longer asked for",
        [SCHED_NO_ANSWER] = "it did not move off in time",
        [SCHED_MEASURED] = "its peak memory has been measured",
        [SCHED_OUTGROWN] = "it needs more memory, and there is room",
        [SCHED_CANNOT_GROW] = "it needs more memory, and there is no room that it may take",
    };

    return words[reason];
}

const char *sched_move_off_words(enum sched_reason reason)
{
    switch (reason) {
    case SCHED_BY_PRIORITY:
        return "a job of higher priority is waiting";
    case SCHED_BY_FAIR_SHARE:
        return "a user who has had less of the GPUs is waiting";
    case SCHED_BY_GAIN:
        return "another of its user's jobs gains more from a GPU";
    case SCHED_BY_LENGTH:
        return "another of its user's jobs is likely to end much sooner";
    case SCHED_TRIAL:
        return "another of its user's jobs is due a short trial on a GPU";
    case SCHED_TRIAL_OVER:
        return "its trial is over, and it gains no more than the job that lent the GPU";
    default:
        return sched_reason_words(reason);
    }
}

const char *admission_words(enum admission_verdict verdict)
{
    if (verdict == ADMISSION_NO_MEMORY)
        return "the host has no memory to spare for another job";
    if (verdict == ADMISSION_NO_CORES)
        return "the host has no cores to spare for another job";
    return sched_reason_words(SCHED_BEHIND);
}

const char *suspend_reason_words(enum suspend_reason reason)
{
    static const char *const words[] = {
        [SUSPEND_NO_ANSWER] = "it does not answer; see whether it is stopped",
        [SUSPEND_LEAVES_TOO_MUCH] = ("too much of its memory cannot be moved (contexts, pools, "
                                     "arrays, managed memory or its own mappings)"),
        [SUSPEND_USES_RESERVE] = "it uses the reserve, and might not fit again; use --gpus 0.99",
        [SUSPEND_RESERVE_FULL] = "its GPU has no room for another context to be left behind",
        [SUSPEND_HOST_FULL] = "the host has too little memory to hold it",
    };

    return words[reason];
}
