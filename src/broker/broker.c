#include "broker/broker.h"

#include <errno.h>
#include <signal.h>

#include "broker/api/metrics/metrics.h"
#include "broker/api/private_broker.h"
#include "broker/api/quotas.h"
#include "broker/api/requests.h"
#include "broker/api/rpc/outcomes.h"
#include "broker/api/rpc/queries.h"
#include "broker/api/rpc/reload.h"
#include "broker/api/rpc/service.h"
#include "broker/base/log.h"
#include "broker/control/admission.h"
#include "broker/control/enforcement.h"
#include "broker/control/pacing.h"
#include "broker/control/rules.h"
#include "broker/control/supply.h"
#include "broker/control/suspend.h"
#include "broker/jobs/grants.h"
#include "broker/jobs/notify.h"
#include "broker/jobs/release.h"
#include "broker/jobs/run_time.h"
#include "broker/persist/accounts.h"
#include "broker/persist/recovery.h"
#include "common/array.h"
#include "common/clock.h"
#include "common/exit_codes.h"
#include "common/variables.h"
#include "wire/view.h"

#define ROUND_SECONDS 1

static void on_surveyed(const struct survey *survey, gpu_set gpus, int64_t asked_at, void *context)
{
    struct broker *broker = context;
    gpu_set quiet = gpus;

    if (survey) {
        processes_update(&broker->processes, survey, gpus, asked_at, &broker->jobs, broker->sched);
        cards_update(&broker->cards, survey);
        service_note_survey(broker, survey, gpus);
        accounts_note_survey(broker, survey, gpus);
        quiet &= ~processes_gpus_with(&broker->processes, GPU_PROCESS_ENDED);
    }
    recovery_review(broker, quiet, asked_at);
    supply_update(broker, gpus);
    release_review(broker, gpus, asked_at);
}

static void on_round(evutil_socket_t fd, short what, void *context)
{
    struct broker *broker = context;

    (void)fd;
    (void)what;
    notify_recount(broker);
    enforcement_review(broker);
}

static void on_job_changed(struct job *job, void *broker)
{
    run_time_update(job);
    accounts_note(broker, job);
    metrics_note(broker, job);
}

static void on_job_ending(struct job *job, void *broker)
{
    grants_end(broker, job);
    enforcement_forget(broker, job);
    accounts_end(broker, job);
    outcomes_note(broker, job);
    metrics_end(broker, job);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    struct broker *broker = context;

    (void)what;
    log_line(LOG_EVENT, "stopped by signal %d", number);
    event_base_loopbreak(broker->base);
}

static void handle_signals(struct broker *broker)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    broker->signals[0] = evsignal_new(broker->base, SIGTERM, on_signal, broker);
    broker->signals[1] = evsignal_new(broker->base, SIGINT, on_signal, broker);
    evsignal_add(broker->signals[0], NULL);
    if (broker->settings->foreground)
        evsignal_add(broker->signals[1], NULL);
}

static struct broker *broker_new(const struct broker_settings *settings)
{
    struct broker *broker = g_new0(struct broker, 1);

    broker->settings = settings;
    broker->policy = settings->policy;
    broker->view = view_of_process();
    broker->base = event_base_new();
    if (!broker->base)
        g_error("cannot make an event loop");
    broker->round_timer = event_new(broker->base, -1, EV_PERSIST, on_round, broker);
    broker->local = broker->tcp = (struct listener){.accepted = requests_accept, .context = broker};
    broker->watch = (struct watch){.surveyed = on_surveyed, .context = broker};
    jobs_init(&broker->jobs);
    broker->jobs.changed = on_job_changed;
    broker->jobs.ending = on_job_ending;
    broker->jobs.context = broker;
    quotas_open(broker);
    grants_open(broker);
    release_open(broker);
    admission_open(broker);
    suspend_open(broker);
    pacing_open(broker);
    enforcement_open(broker);
    outcomes_open(broker);
    queries_open(broker);
    return broker;
}

int broker_listen(const struct broker_settings *settings, struct broker **broker,
                  struct problem *problem)
{
    struct broker *made = *broker = broker_new(settings);

    if (listener_open_local(&made->local, made->base, settings->port, problem) < 0 ||
        (settings->token &&
         listener_open_tcp(&made->tcp, made->base, settings->address, settings->port, problem) < 0))
        return errno == EADDRINUSE ? EX_TEMPFAIL : EX_OSERR;
    return EX_OK;
}

/* Foreign processes must be known before the first grant. */
static void take_first_survey(struct broker *broker)
{
    struct watch *watch = &broker->watch;
    gpu_set gpus = broker->cards.managed;
    int64_t asked_at = clock_ns();
    struct problem ignored;

    if (gpus && probe_survey(&watch->probe, gpus, watch->survey, &ignored) == 0)
        on_surveyed(watch->survey, gpus, asked_at, broker);
}

int broker_take_gpus(struct broker *broker, struct problem *problem)
{
    const struct broker_settings *settings = broker->settings;

    broker->machine = variables_get(VAR_SIM_MACHINE);
    if (watch_open(&broker->watch, broker->base, problem) < 0)
        return EX_OSERR;
    if (cards_open(&broker->cards, broker->watch.survey, settings->gpu_list, settings->port,
                   problem) < 0)
        return errno == EBUSY ? EX_TEMPFAIL : EXIT_USAGE;
    if (rules_configure(broker, problem) < 0)
        return EXIT_USAGE;
    if (private_broker_open(broker, problem) < 0 || metrics_open(broker, problem) < 0)
        return errno == EADDRINUSE || errno == EBUSY ? EX_TEMPFAIL : EXIT_USAGE;
    if (service_open(broker, problem) < 0)
        return EX_CANTCREAT;
    supply_update(broker, broker->cards.managed);
    recovery_open(broker);
    if (accounts_open(broker, problem) < 0)
        return EX_CANTCREAT;
    recovery_begin(broker);
    recovery_audit_holders(broker);
    take_first_survey(broker);
    handle_signals(broker);
    log_line(LOG_EVENT, "AGA " AGA_VERSION " serves on port %u with %u %sGPUs", settings->port,
             gpu_set_count(broker->cards.managed), broker->machine ? "simulated " : "");
    log_flush();
    return EX_OK;
}

bool broker_serve(struct broker *broker)
{
    watch_request(&broker->watch, broker->cards.managed);
    evtimer_add(broker->round_timer, &(struct timeval){.tv_sec = ROUND_SECONDS});
    event_base_dispatch(broker->base);
    return broker->jobs.all.length || broker->cards.inherited;
}

/* Clients are cut off before the GPUs are unlocked, as client/session.c relies on. */
void broker_close(struct broker *broker)
{
    struct connection *connection;

    listener_close(&broker->tcp);
    listener_close(&broker->local);
    QUEUE_FOREACH (connection, &broker->connections) {
        if (connection->abandoned)
            connection->abandoned(connection);
        connection_free(connection);
    }
    for (size_t i = 0; i < COUNT_OF(broker->signals) && broker->signals[i]; i++)
        event_free(broker->signals[i]);
    event_free(broker->round_timer);
    queries_close(broker);
    accounts_close(broker);
    recovery_close(broker);
    service_close(broker);
    metrics_close(broker);
    private_broker_close(broker);
    reload_close(broker);
    outcomes_close(broker);
    enforcement_close(broker);
    pacing_close(broker);
    suspend_close(broker);
    admission_close(broker);
    release_close(broker);
    grants_close(broker);
    quotas_close(broker);
    watch_close(&broker->watch);
    event_base_free(broker->base);
    jobs_clear(&broker->jobs);
    processes_clear(&broker->processes);
    cards_close(&broker->cards);
    g_free(broker);
    log_flush();
}
