#include "broker/api/private_broker.h"

#include <unistd.h>

#include "broker/base/log.h"
#include "broker/base/port_guard.h"
#include "broker/jobs/outcome.h"
#include "broker/persist/recovery.h"
#include "common/clock.h"

#define REVIEW_SECONDS 1
#define NOTICE_MS 30000 /* for jobs to end in, once their batch job has */

struct private_broker {
    struct event *timer;
    struct port_guard *port_guard;
    int64_t leaves_at; /* 0 until its batch job has ended */
};

static bool has_ended(struct process_id process)
{
    return process.pid && !process_is_running(process);
}

/* Where a batch system tracks its processes loosely, some outlive their job, on GPUs that it is
 * about to give to the next one. */
static void give_notice(struct broker *broker)
{
    struct job *job;

    if (!broker->private_broker->leaves_at)
        broker->private_broker->leaves_at = clock_ms() + NOTICE_MS;
    QUEUE_FOREACH (job, &broker->jobs.all) {
        if (job->outcome.ending != WIRE_KILLED)
            outcome_end_job(broker, job, WIRE_KILLED,
                            "the batch job that it was part of has ended");
    }
}

static bool is_over(const struct broker *broker)
{
    bool vacant = !broker->jobs.all.length && !recovery_is_registering(broker);

    if (broker->private_broker->leaves_at)
        return vacant || clock_ms() >= broker->private_broker->leaves_at;
    return vacant && has_ended(broker->settings->private_terms.parent);
}

static void on_review(evutil_socket_t fd, short what, void *context)
{
    struct broker *broker = context;

    (void)fd;
    (void)what;
    if (has_ended(broker->settings->private_terms.leader))
        give_notice(broker);
    if (!is_over(broker))
        return;
    log_line(LOG_EVENT, "stopped, since what it was started for has ended");
    event_base_loopbreak(broker->base);
}

int private_broker_open(struct broker *broker, struct problem *problem)
{
    const struct private_terms *terms = &broker->settings->private_terms;
    struct private_broker *private_broker = broker->private_broker =
        g_new0(struct private_broker, 1);

    (void)problem;
    private_broker->timer = event_new(broker->base, -1, EV_PERSIST, on_review, broker);
    if (terms->parent.pid || terms->leader.pid)
        evtimer_add(private_broker->timer, &(struct timeval){.tv_sec = REVIEW_SECONDS});
    if (!terms->of_batch_job)
        private_broker->port_guard =
            port_guard_keep(broker->base, broker->settings->port, terms->private);
    return 0;
}

void private_broker_close(struct broker *broker)
{
    if (!broker->private_broker)
        return;
    port_guard_leave(broker->private_broker->port_guard,
                     broker->jobs.all.length || broker->cards.inherited);
    event_free(broker->private_broker->timer);
    g_free(broker->private_broker);
}

/* A client over TCP has shown the token, which only the broker's user can read. */
int private_broker_check_client(const struct connection *connection, struct problem *problem)
{
    const struct broker_settings *settings = connection->broker->settings;

    if (!settings->private_terms.private || connection->uid == geteuid() ||
        connection->uid == CONNECTION_NO_UID)
        return 0;
    return problem_set(problem,
                       "the broker on port %u is private to user %u; ask them to stop it, or start "
                       "your own with another --port",
                       settings->port, geteuid());
}
