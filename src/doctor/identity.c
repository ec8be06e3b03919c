/* Checks of how the driver names GPUs, and confines a process to some of them. */
#include <stdio.h>

#include "common/process.h"
#include "doctor/checks.h"
#include "gpu/uuid.h"

static enum verdict sees_only_own_gpu(struct checker *checker)
{
    const struct driver_devices *devices = &checker->result.devices;

    if (devices->count != 1)
        return check_says(VERDICT_FAIL, checker, "it sees %d GPUs", devices->count);
    if (!uuid_equal(devices->uuids[0], checker_gpu(checker)->uuid))
        return check_says(VERDICT_FAIL, checker, "it sees %s", devices->uuids[0]);
    return VERDICT_PASS;
}

static bool is_among(const struct driver_devices *devices, const char *uuid)
{
    for (int ordinal = 0; ordinal < devices->count; ordinal++) {
        if (uuid_equal(devices->uuids[ordinal], uuid))
            return true;
    }
    return false;
}

static enum verdict check_uuids(struct checker *checker)
{
    if (survey_instances(&checker->survey))
        return check_says(VERDICT_SKIPPED, checker, "with MIG, no process sees every GPU");
    if (checker_start(checker, 0, NULL) < 0)
        return VERDICT_FAIL;
    for (int index = 0; index < checker->survey.gpu_count; index++) {
        const struct survey_gpu *gpu = &checker->survey.gpus[index];

        if (survey_is_usable(gpu) && !is_among(&checker->result.devices, gpu->uuid))
            return check_says(VERDICT_FAIL, checker, "CUDA does not show %s", gpu->uuid);
    }
    return VERDICT_PASS;
}

static enum verdict check_mask_by_uuid(struct checker *checker)
{
    return checker_start(checker, 0, checker_gpu(checker)->uuid) < 0 ? VERDICT_FAIL
                                                                     : sees_only_own_gpu(checker);
}

static enum verdict check_mask_by_index(struct checker *checker)
{
    int position = survey_pci_index(&checker->survey, checker->gpu);
    char mask[16];

    if (position < 0)
        return check_says(VERDICT_SKIPPED, checker,
                          "some GPU is split or unusable, so AGA gives UUIDs");
    snprintf(mask, sizeof mask, "%d", position);
    return checker_start(checker, 0, mask) < 0 ? VERDICT_FAIL : sees_only_own_gpu(checker);
}

static enum verdict check_empty_mask(struct checker *checker)
{
    if (checker_start(checker, 0, "") < 0)
        return VERDICT_FAIL;
    if (checker->result.devices.count)
        return check_says(VERDICT_FAIL, checker, "it sees %d GPUs", checker->result.devices.count);
    return VERDICT_PASS;
}

static enum verdict check_latch(struct checker *checker)
{
    if (checker_start(checker, 0, checker_gpu(checker)->uuid) < 0 ||
        checker_command(checker, 0, COMMAND_RELIST, 0) < 0)
        return VERDICT_FAIL;
    return sees_only_own_gpu(checker);
}

static enum verdict check_fork(struct checker *checker)
{
    if (checker_start(checker, 0, checker_gpu(checker)->uuid) < 0)
        return VERDICT_FAIL;
    if (checker_command(checker, 0, COMMAND_FORK, 0) == 0)
        return check_says(VERDICT_FAIL, checker, "the child made a context");
    /* After a crash or a hang, the result is still that of the previous command. */
    return checker->result.done ? VERDICT_FAIL : VERDICT_PASS;
}

static enum verdict check_library(struct checker *checker)
{
    if (checker_start(checker, 0, checker_gpu(checker)->uuid) < 0)
        return VERDICT_FAIL;
    if (!process_has_loaded_driver(checker->processes[0].pid))
        return check_says(VERDICT_FAIL, checker, "its memory map shows no libcuda.so");
    return VERDICT_PASS;
}

static enum verdict check_resolver(struct checker *checker)
{
    if (checker_start(checker, 0, checker_gpu(checker)->uuid) < 0 ||
        checker_command(checker, 0, COMMAND_RESOLVE, 0) < 0)
        return VERDICT_FAIL;
    return VERDICT_PASS;
}

const struct check identity_checks[] = {
    {"uuids", "CUDA and NVML know each GPU by the same UUID", check_uuids},
    {"mask-uuid", "a UUID in CUDA_VISIBLE_DEVICES shows that GPU alone", check_mask_by_uuid},
    {"mask-index", "a GPU's index in PCI order shows that GPU alone", check_mask_by_index},
    {"mask-empty", "an empty CUDA_VISIBLE_DEVICES shows none", check_empty_mask},
    {"mask-latch", "what a process sees is fixed at cuInit", check_latch},
    {"fork", "a child forked after cuInit cannot use a GPU", check_fork},
    {"library", "a CUDA process can be recognised by its memory map", check_library},
    {"resolver", "the interposer knows this driver's versions of what it wraps", check_resolver},
    {0},
};
