/* The broker under load, and at rest. bench/run builds and starts it. It starts brokers of its own,
 * with a simulated GPU, whose state goes in FOLDER.
 *
 *     load FOLDER queue|line|agents [CLIENTS]   clients that wait, against a tenth as many
 *     load FOLDER cycles [COUNT]                leaks
 *     load FOLDER idle
 *     load FOLDER flood                         as root, so as to be another user too
 *
 * Growth is judged by the broker's CPU time, which other work on the host disturbs least. */
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "client/session.h"
#include "load_broker.h"
#include "load_pool.h"
#include "measure.h"

#define CLIENTS 10000
#define GROWTH_TARGET \
    15.0 /* for ten times the clients; more of them fit in the CPU's caches less */
#define NOTICEABLE_MS 20.0 /* anything less is taken to be this */
#define PEAK_TARGET_MIB 64
#define STATUS_TARGET_MS 750
#define STATUSES 5

#define CYCLES 1000000
#define CYCLES_A_CONNECTION 10
#define LEAK_TARGET_MIB 0.5 /* half a byte a cycle */
#define SETTLE_MS 2000

#define IDLE_MS 20000
#define IDLE_TARGET_PERCENT 0.1
#define IDLE_TARGET_MIB 20

#define NOBODY 65534
#define FLOOD_MS 15000 /* long enough for the flooder's credit to run out */
#define FLOOD_BATCH 500
#define GRANT_GAP_MS 10
#define GRANT_TARGET_MS 10

enum stage {
    CONNECT,
    STATUS,
    STATUS_JSON,
    RECOVER,
    SERVE,
    STAGES
};

struct cost {
    double wall;
    double cpu;
};

struct run {
    struct cost costs[STAGES];
    double peak_mib;
};

static struct cost cost_since(struct cost before, pid_t broker)
{
    return (struct cost){now_ms() - before.wall, cpu_ms_of(broker) - before.cpu};
}

static struct cost cost_so_far(pid_t broker)
{
    return cost_since((struct cost){0}, broker);
}

/* Its CPU time is the command's and the broker's. */
static struct cost time_status(pid_t broker, char *option)
{
    double walls[STATUSES];
    double cpus[STATUSES];

    for (int i = 0; i < STATUSES; i++) {
        struct cost before = cost_so_far(broker);
        double own = run_quietly((char *[]){"gpu_assigner", "status", option, NULL});
        struct cost cost = cost_since(before, broker);

        walls[i] = cost.wall;
        cpus[i] = cost.cpu + own;
    }
    return (struct cost){median(walls, STATUSES), median(cpus, STATUSES)};
}

static double larger(double a, double b)
{
    return a > b ? a : b;
}

static struct run run_pool(enum pool_kind kind, int size)
{
    pid_t broker = broker_start();
    struct pool *blocker = pool_start(POOL_BLOCKER, 2);
    struct run run;

    pool_await(blocker, &blocker->answered, 2);

    struct cost before = cost_so_far(broker);
    struct pool *pool = pool_start(kind, size);
    pool_await(pool, &pool->answered, size);
    run.costs[CONNECT] = cost_since(before, broker);
    run.costs[STATUS] = time_status(broker, NULL);
    run.costs[STATUS_JSON] = time_status(broker, "--json");
    run.peak_mib = mib_of(broker, "VmHWM:");
    if (pool->served > 1)
        errx(EXIT_FAILURE, "%d of the pool have not waited", (int)pool->served);

    int answered = pool->answered + size - pool->served;
    before = (struct cost){.wall = now_ms()};
    broker = broker_replace(broker);
    pool_await(pool, &pool->answered, answered);
    run.costs[RECOVER] = cost_since(before, broker);

    before = cost_so_far(broker);
    pool_end(blocker);
    pool_await(pool, &pool->served, size);
    run.costs[SERVE] = cost_since(before, broker);
    run.peak_mib = larger(run.peak_mib, mib_of(broker, "VmHWM:"));
    pool_end(pool);
    broker_stop();
    return run;
}

static bool report_stage(enum stage stage, struct cost few, struct cost many)
{
    static const char *const names[STAGES] = {"connecting", "status", "status --json",
                                              "recovering from SIGKILL", "serving all"};
    bool is_status = stage == STATUS || stage == STATUS_JSON;
    double growth = many.cpu / larger(few.cpu, is_status ? 0 : NOTICEABLE_MS);

    printf("  %s: %.0f ms", names[stage], many.wall);
    if (is_status)
        printf(" (target %d ms)", STATUS_TARGET_MS);
    printf(", %.0f ms of CPU, %.1fx that for a tenth (target %.0fx)\n", many.cpu, growth,
           GROWTH_TARGET);
    return growth <= GROWTH_TARGET && (!is_status || many.wall <= STATUS_TARGET_MS);
}

static bool bench_pool(enum pool_kind kind, const char *what, int size)
{
    struct run few = run_pool(kind, size / 10);
    struct run many = run_pool(kind, size);
    bool met = many.peak_mib <= PEAK_TARGET_MIB && many.peak_mib <= 10 * few.peak_mib;

    printf("%d %s (simulated GPU): the broker's peak is %.1f MiB (target %d), %.1fx that for a "
           "tenth\n",
           size, what, many.peak_mib, PEAK_TARGET_MIB, many.peak_mib / few.peak_mib);
    for (int stage = 0; stage < STAGES; stage++)
        met &= report_stage((enum stage)stage, few.costs[stage], many.costs[stage]);
    return met;
}

static void cycle(int count, int on_each_connection)
{
    for (int done = 0; done < count; done += on_each_connection) {
        aga_t *aga;

        check_aga(aga_open(&aga, "cycles"));
        for (int i = 0; i < on_each_connection; i++) {
            check_aga(aga_acquire(aga, AGA_FOREVER));
            check_aga(aga_release(aga));
        }
        aga_close(aga);
    }
    poll(NULL, 0, SETTLE_MS);
}

/* The first half fills what is bounded: the database's cache, and the list of jobs that ended. */
static bool bench_cycles(int count, int on_each_connection)
{
    static const char *const names[] = {"the broker", "the client"};
    pid_t pids[] = {broker_start(), getpid()};
    double mib[2];
    int descriptors[2];
    bool met = true;

    cycle(count / 2, CYCLES_A_CONNECTION);
    for (int i = 0; i < 2; i++) {
        mib[i] = mib_of(pids[i], "RssAnon:");
        descriptors[i] = descriptors_of(pids[i]);
    }
    cycle(count, on_each_connection);
    for (int i = 0; i < 2; i++) {
        double grown = mib_of(pids[i], "RssAnon:") - mib[i];
        int opened = descriptors_of(pids[i]) - descriptors[i];

        printf("%d cycles, %d to a connection: %s grows by %.2f MiB (target %.1f) and %d "
               "descriptors (target 0)\n",
               count, on_each_connection, names[i], grown, LEAK_TARGET_MIB, opened);
        met &= grown <= LEAK_TARGET_MIB && opened <= 0;
    }
    broker_stop();
    return met;
}

static bool watch_idle(pid_t broker, const char *with)
{
    pid_t probe = probe_of(broker);

    poll(NULL, 0, SETTLE_MS);

    double own = -cpu_ms_of(broker);
    double probes = -cpu_ms_of(probe);
    poll(NULL, 0, IDLE_MS);
    own = (own + cpu_ms_of(broker)) * 100 / IDLE_MS;
    probes = (probes + cpu_ms_of(probe)) * 100 / IDLE_MS;

    double own_mib = mib_of(broker, "VmRSS:");
    double probe_mib = mib_of(probe, "VmRSS:");
    printf("idle, with %s: the broker takes %.3f%% of a core and %.1f MiB, and aga-probe %.3f%% "
           "and %.1f MiB with the simulated NVML (targets for the sums: %.1f%%, %d MiB)\n",
           with, own, own_mib, probes, probe_mib, IDLE_TARGET_PERCENT, IDLE_TARGET_MIB);
    return own + probes <= IDLE_TARGET_PERCENT && own_mib + probe_mib <= IDLE_TARGET_MIB;
}

static bool bench_idle(void)
{
    pid_t broker = broker_start();
    bool met = watch_idle(broker, "no job");
    pid_t job = spawn((char *[]){"agarun", "--hold", "--quiet", "sleep", "inf", NULL}, -1);

    met &= watch_idle(broker, "a job that holds the GPU");
    kill(job, SIGTERM);
    waitpid(job, NULL, 0);
    return met;
}

/* Sends releases without pause, while a second process throws the answers away. */
static _Noreturn void flood(void)
{
    static uint8_t batch[FLOOD_BATCH * WIRE_HEADER_SIZE];
    static struct session session;
    struct problem problem;

    if (setuid(NOBODY) < 0)
        err(EXIT_FAILURE, "cannot become another user");
    if (session_join(&session, SESSION_PROGRAM, &problem) < 0)
        errx(EXIT_FAILURE, "%s", problem.text);

    bool reads = fork() == 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (reads && read(session.link.fd, batch, sizeof batch) > 0)
        continue;
    for (size_t at = 0; at < sizeof batch; at += WIRE_HEADER_SIZE)
        wire_encode(&(struct wire_message){.type = WIRE_RELEASE}, batch + at, WIRE_HEADER_SIZE);
    while (!reads && write(session.link.fd, batch, sizeof batch) > 0)
        continue;
    _exit(EXIT_FAILURE);
}

static bool time_grants(const char *when, int span_ms)
{
    static double waits[FLOOD_MS / GRANT_GAP_MS];
    size_t count = 0;
    aga_t *aga;

    check_aga(aga_open(&aga, "modest"));
    for (double end = now_ms() + span_ms; now_ms() < end; poll(NULL, 0, GRANT_GAP_MS)) {
        double began = now_ms();

        check_aga(aga_acquire(aga, AGA_FOREVER));
        waits[count++] = now_ms() - began;
        check_aga(aga_release(aga));
    }
    aga_close(aga);

    double typical = median(waits, count);
    printf("a grant %s: %.2f ms (target %d ms); 99%% within %.1f ms\n", when, typical,
           GRANT_TARGET_MS, waits[count * 99 / 100]);
    return typical <= GRANT_TARGET_MS;
}

static bool bench_flood(void)
{
    broker_start();

    bool met = time_grants("with no other client", SETTLE_MS);
    pid_t flooder = fork();

    if (flooder < 0)
        err(EXIT_FAILURE, "fork");
    if (flooder == 0)
        flood();
    met &= time_grants("during another user's flood", FLOOD_MS);
    if (waitpid(flooder, NULL, WNOHANG) != 0)
        errx(EXIT_FAILURE, "the flood ended early");
    kill(flooder, SIGSTOP);
    met &= time_grants("once that client is stopped", SETTLE_MS);
    kill(flooder, SIGKILL);
    waitpid(flooder, NULL, 0);
    return met;
}

static bool bench(const char *name, int count)
{
    int clients = count ? count : CLIENTS;
    int cycles = count ? count : CYCLES;

    if (strcmp(name, "queue") == 0)
        return bench_pool(POOL_QUEUE, "jobs in the queue", clients);
    if (strcmp(name, "line") == 0)
        return bench_pool(POOL_LINE, "jobs in line for the host", clients);
    if (strcmp(name, "agents") == 0)
        return bench_pool(POOL_AGENTS, "waiting jobs that swap", clients);
    if (strcmp(name, "cycles") == 0) {
        bool met = bench_cycles(cycles, cycles);

        return bench_cycles(cycles, CYCLES_A_CONNECTION) && met;
    }
    if (strcmp(name, "idle") == 0)
        return bench_idle();
    if (strcmp(name, "flood") == 0)
        return bench_flood();
    errx(EXIT_FAILURE, "see the top of load.c");
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(EXIT_FAILURE, "see the top of load.c");
    setlinebuf(stdout);
    broker_prepare(argv[1]);
    return bench(argv[2], argc > 3 ? (int)strtol(argv[3], NULL, 10) : 0) ? EXIT_SUCCESS
                                                                         : EXIT_FAILURE;
}
