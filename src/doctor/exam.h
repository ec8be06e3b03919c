/* What doctor's checks work with: one GPU, NVML's view of it, and CUDA programs to order about. */
#ifndef DOCTOR_EXAM_H
#define DOCTOR_EXAM_H

#include "doctor/order.h"
#include "gpu/probe.h"

#define EXAM_SUBJECTS 2

enum verdict {
    VERDICT_PASS,
    VERDICT_FAIL,
    VERDICT_SKIPPED
};

struct exam {
    struct helper probe;
    struct survey survey;
    int gpu; /* the one that is doctor's to use */

    struct helper subjects[EXAM_SUBJECTS]; /* of the check in hand */
    struct order_result result;            /* of the latest order */

    /* What the check found. */
    struct problem detail;
    double ms; /* the time of what it is about; negative if it timed nothing */
};

static inline const struct survey_gpu *exam_gpu(const struct exam *exam)
{
    return &exam->survey.gpus[exam->gpu];
}

/* These return -1 with the cause in exam->detail. */

/* Starts a subject that sees `visible` (NULL: all), and has it list its devices. */
int exam_start(struct exam *exam, int subject, const char *visible);
/* The same for the GPU under test alone, and has it make a context. */
int exam_start_with_context(struct exam *exam, int subject);

/* Sets exam->ms. */
int exam_order(struct exam *exam, int subject, enum order_type type, uint64_t bytes);

/* Its two halves, for subjects that must work at once. */
void exam_send(struct exam *exam, int subject, enum order_type type, uint64_t bytes);
int exam_receive(struct exam *exam, int subject);

/* The verdict after an order has failed. */
enum verdict exam_failure(const struct exam *exam);

/* Takes a survey. Returns the memory that NVML charges a process on the GPU, or -2 if it does not
 * list it. */
enum {
    EXAM_NOT_LISTED = -2
};
int64_t exam_memory_of(struct exam *exam, pid_t pid);

/* Waits until NVML no longer lists the process. Sets exam->ms. */
int exam_await_unlisted(struct exam *exam, pid_t pid);

/* Ends the subjects, and waits for the driver to let go of them. */
void exam_tidy(struct exam *exam);

#endif
