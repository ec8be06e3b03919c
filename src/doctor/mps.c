/* Checks of MPS, each on an instance of its own, as agarun would start it. */
#include "gpu/mps.h"

#include <glib.h>

#include "common/paths.h"
#include "doctor/checks.h"

#define MIB (UINT64_C(1) << 20)
#define THREAD_PERCENTAGE 50

static const struct mps_client *find_client(struct exam *exam, int subject)
{
    static struct mps_clients clients;

    if (mps_list_clients(&clients, &exam->detail) < 0)
        return NULL;

    const struct mps_client *client = mps_find_client(&clients, exam->subjects[subject].pid);
    if (!client)
        problem_format(&exam->detail, "the daemon does not list the process as a client");
    return client;
}

static enum verdict attach(struct exam *exam, struct mps_daemon *daemon)
{
    (void)daemon;
    if (exam_start_with_context(exam, 1) < 0 || !find_client(exam, 0) || !find_client(exam, 1))
        return VERDICT_FAIL;
    /* Older drivers do not know the attribute. */
    if (exam_order(exam, 1, ORDER_ATTRIBUTE, CU_DEVICE_ATTRIBUTE_MPS_ENABLED) == 0 &&
        !exam->result.attribute)
        return check_says(VERDICT_FAIL, exam, "the driver says that it runs without MPS");
    return check_says(VERDICT_PASS, exam, "NVML %s",
                      exam_memory_of(exam, exam->subjects[1].pid) >= 0
                          ? "lists the clients"
                          : "charges the clients to the server");
}

static enum verdict quit(struct exam *exam, struct mps_daemon *daemon)
{
    const struct mps_client *client = find_client(exam, 0);
    struct process server;

    if (!client)
        return VERDICT_FAIL;
    if (process_read(client->server, &server) < 0 || !process_is_below(server, daemon->pid) ||
        !mps_has_nvidias_name(server.id.pid))
        return check_says(VERDICT_FAIL, exam, "the broker would not recognise the server");
    if (exam_memory_of(exam, server.id.pid) < 0)
        return check_says(VERDICT_FAIL, exam, "NVML does not list the server");
    exam_tidy(exam);
    mps_stop(daemon);
    return exam_await_unlisted(exam, server.id.pid) < 0 ? VERDICT_FAIL : VERDICT_PASS;
}

static int count_multiprocessors(struct exam *exam, int subject)
{
    if (exam_order(exam, subject, ORDER_ATTRIBUTE, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) < 0)
        return -1;
    return exam->result.attribute;
}

static enum verdict limit(struct exam *exam, struct mps_daemon *daemon)
{
    uint64_t memory = exam_gpu(exam)->memory / 4;

    (void)daemon;
    if (!memory)
        return check_says(VERDICT_SKIPPED, exam, "this GPU reports no memory figures");
    mps_set_limits(THREAD_PERCENTAGE, memory);
    if (exam_start_with_context(exam, 1) < 0 || exam_order(exam, 1, ORDER_ALLOCATE, MIB) < 0)
        return VERDICT_FAIL;
    if (exam_order(exam, 1, ORDER_ALLOCATE, memory + MIB) == 0)
        return check_says(VERDICT_FAIL, exam, "a client got more memory than its limit");

    int all = count_multiprocessors(exam, 0);
    int some = count_multiprocessors(exam, 1);
    if (all < 0 || some < 0)
        return VERDICT_FAIL;
    return check_says(some < all ? VERDICT_PASS : VERDICT_FAIL, exam,
                      "%d%% is %d of %d multiprocessors", THREAD_PERCENTAGE, some, all);
}

static enum verdict terminate(struct exam *exam, struct mps_daemon *daemon)
{
    const struct mps_client *client =
        exam_start_with_context(exam, 1) < 0 ? NULL : find_client(exam, 1);

    (void)daemon;
    if (!client || mps_terminate(client, &exam->detail) < 0)
        return VERDICT_FAIL;
    if (exam_order(exam, 1, ORDER_ALLOCATE, MIB) == 0)
        return check_says(VERDICT_FAIL, exam, "the client can still use the GPU");
    if (exam_order(exam, 0, ORDER_ALLOCATE, MIB) < 0)
        return VERDICT_FAIL;
    return check_says(VERDICT_PASS, exam, "%s", "");
}

/* Leaves the GPU empty for the next check, and the findings as they are. */
static void dismantle(struct exam *exam, struct mps_daemon *daemon)
{
    struct problem detail = exam->detail;
    double ms = exam->ms;
    const struct mps_client *client = find_client(exam, 0);

    exam_tidy(exam);
    mps_stop(daemon);
    if (client)
        exam_await_unlisted(exam, client->server);
    paths_remove_tree(daemon->folder.path);
    exam->detail = detail;
    exam->ms = ms;
}

/* Subject 0 is a client with a context when `test` begins. */
static enum verdict with_instance(struct exam *exam,
                                  enum verdict (*test)(struct exam *, struct mps_daemon *))
{
    g_autofree char *control = g_find_program_in_path(MPS_CONTROL);
    enum verdict verdict = VERDICT_FAIL;
    struct mps_daemon daemon;

    if (!control)
        return check_says(VERDICT_SKIPPED, exam, MPS_CONTROL " is not on PATH");
    mps_set_limits(0, 0);
    if (mps_start(&daemon, exam_gpu(exam)->uuid, &exam->detail) == 0) {
        if (exam_start_with_context(exam, 0) == 0)
            verdict = test(exam, &daemon);
        dismantle(exam, &daemon);
    }
    mps_set_limits(0, 0);
    mps_select(NULL);
    return verdict;
}

static enum verdict check_attach(struct exam *exam)
{
    return with_instance(exam, attach);
}

static enum verdict check_quit(struct exam *exam)
{
    return with_instance(exam, quit);
}

static enum verdict check_limit(struct exam *exam)
{
    return with_instance(exam, limit);
}

static enum verdict check_terminate(struct exam *exam)
{
    return with_instance(exam, terminate);
}

const struct check mps_checks[] = {
    {"mps-clients", "A user's own MPS daemon serves two processes on one GPU", check_attach},
    {"mps-server", "NVML lists the MPS server until the daemon has quit", check_quit},
    {"mps-limits", "An MPS client is held to its memory and thread limits", check_limit},
    {"mps-terminate", "terminate_client ends one client's work, and no other's", check_terminate},
    {0},
};
