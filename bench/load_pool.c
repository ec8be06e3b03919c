#include "load_pool.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "client/session.h"
#include "common/clock.h"
#include "common/variables.h"
#include "load_broker.h"
#include "measure.h"

#define CLIENTS_A_PROCESS 2500 /* with two descriptors each */
#define LINE "python train.py --config configs/base.yaml --seed 1234"
#define RETRY_MS 20
#define EVENTS 256
#define PATIENCE_MS 300000

struct client {
    struct session session;
    unsigned watched; /* session.links when each was last updated */
    unsigned counted;
};

/* One process's part of a pool. */
struct shard {
    struct pool *pool;
    enum pool_kind kind;
    int epoll;
};

static struct problem problem;

static void check(int result)
{
    if (result < 0)
        errx(EXIT_FAILURE, "%s", problem.text);
}

static void open_session(struct session *session, enum session_role role, int number)
{
    struct endpoint endpoint = {0};
    char name[32];

    snprintf(name, sizeof name, "sweep-%d", number);
    check(endpoint_complete(&endpoint, &problem));
    check(session_open(session, &endpoint, name, LINE, role, &problem));
}

/* The agents of one process would be taken for one job, so a launcher begins a job for each. */
static void open_agent(struct session *session, int number)
{
    struct session launcher;
    char key[32];

    open_session(&launcher, SESSION_LEADER, number);
    snprintf(key, sizeof key, "%" PRIu64, launcher.key);
    setenv(VAR_JOB_KEY, key, 1);
    open_session(session, SESSION_AGENT, number);
    session_close(&launcher);
}

static void ask(struct session *session, enum pool_kind kind, int number)
{
    struct session_request request = {.command = (uint64_t)number + 1};

    if (kind == POOL_AGENTS)
        open_agent(session, number);
    else
        open_session(session, SESSION_LEADER, number);
    if (kind == POOL_LINE) {
        check(session_ask(session, WIRE_CHECK, &request, &problem));
        check(session_settle(session, &problem));
        check(session_enter(session, false, 0, &problem));
    } else if (kind == POOL_BLOCKER && number > 0) {
        check(session_enter(session, true, BROKER_CORES, &problem));
    } else {
        check(session_ask(session, WIRE_WAIT, &request, &problem));
    }
}

static void tend(const struct shard *shard, struct client *client)
{
    struct session *session = &client->session;

    session_catch_up(session);
    if (session->link.fd >= 0 && client->watched != session->links)
        epoll_ctl(shard->epoll, EPOLL_CTL_ADD, session->link.fd,
                  &(struct epoll_event){EPOLLIN, {client}});
    client->watched = session->links;
    if (session->away || session->answered != session->asked)
        return;
    if (session_is_refused(session))
        errx(EXIT_FAILURE, "%s", session->words.text);
    shard->pool->answered += client->counted != session->links;
    client->counted = session->links;
    if (shard->kind != POOL_BLOCKER && (session->status == WIRE_GRANTED || session->threads)) {
        if (session->status == WIRE_GRANTED)
            check(session_release(session, &problem));
        session_close(session);
        shard->pool->served++;
    }
}

static void tend_ready(const struct shard *shard, int timeout_ms)
{
    struct epoll_event events[EVENTS];
    int count = epoll_wait(shard->epoll, events, EVENTS, timeout_ms);

    for (int i = 0; i < count; i++)
        tend(shard, events[i].data.ptr);
}

static void tend_away(const struct shard *shard, struct client *clients, int count)
{
    int64_t now = clock_ms();

    for (int i = 0; i < count; i++) {
        if (session_due(&clients[i].session) <= now)
            tend(shard, &clients[i]);
    }
}

static _Noreturn void run_shard(struct shard shard, int first, int count)
{
    struct client *clients = calloc((size_t)count, sizeof *clients);
    struct rlimit files;

    if (!clients)
        err(EXIT_FAILURE, "calloc");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    shard.epoll = epoll_create1(0);
    for (int i = 0; i < count; i++) {
        ask(&clients[i].session, shard.kind, first + i);
        tend(&shard, &clients[i]);
    }
    for (;;) {
        for (int64_t until = clock_deadline(RETRY_MS); clock_left(until);)
            tend_ready(&shard, clock_left(until));
        tend_away(&shard, clients, count);
    }
}

struct pool *pool_start(enum pool_kind kind, int size)
{
    struct pool *pool =
        mmap(NULL, sizeof *pool, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (pool == MAP_FAILED || size > POOL_PROCESSES_MAX * CLIENTS_A_PROCESS)
        errx(EXIT_FAILURE, "cannot start %d clients", size);
    for (int first = 0; first < size; first += CLIENTS_A_PROCESS) {
        int left = size - first;
        pid_t pid = fork();

        if (pid < 0)
            err(EXIT_FAILURE, "fork");
        if (pid == 0)
            run_shard((struct shard){pool, kind, -1}, first,
                      left < CLIENTS_A_PROCESS ? left : CLIENTS_A_PROCESS);
        pool->processes[pool->process_count++] = pid;
    }
    return pool;
}

void pool_await(const struct pool *pool, const atomic_int *count, int goal)
{
    int64_t deadline = clock_deadline(PATIENCE_MS);

    for (; *count < goal; poll(NULL, 0, 2)) {
        if (!clock_left(deadline) || waitpid(-1, NULL, WNOHANG) > 0)
            errx(EXIT_FAILURE, "the clients have stalled, with %d answered and %d served",
                 (int)pool->answered, (int)pool->served);
    }
}

void pool_end(struct pool *pool)
{
    for (int i = 0; i < pool->process_count; i++) {
        kill(pool->processes[i], SIGKILL);
        waitpid(pool->processes[i], NULL, 0);
    }
    munmap(pool, sizeof *pool);
}
