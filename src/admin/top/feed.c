#include "admin/top/feed.h"

#include <errno.h>
#include <glib.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

#include "admin/contact.h"
#include "common/clock.h"
#include "common/quantity.h"

#define PERIOD_MS 1000
#define LONGEST_REST_MS 5000
#define SILENCE_MS 3000

struct feed {
    struct endpoint endpoint;
    struct link link;
    int wakeup_fd;

    GMutex lock; /* for the rest */
    struct news news;
    int64_t asked_at; /* 0 unless an answer is owed */
};

static int fetch(struct feed *feed, json_t **status, struct problem *problem)
{
    struct wire_message hello = {0};
    struct wire_message welcome;

    if (feed->link.fd < 0 && link_open(&feed->link, &feed->endpoint, hello, &welcome, problem) < 0)
        return -1;
    return contact_status(&feed->link, WIRE_STATUS, status, problem);
}

static void note_question(struct feed *feed, int64_t now)
{
    g_mutex_lock(&feed->lock);
    feed->asked_at = now;
    g_mutex_unlock(&feed->lock);
}

static void publish(struct feed *feed, const struct news *news)
{
    g_mutex_lock(&feed->lock);
    json_decref(feed->news.status);
    feed->news = *news;
    feed->asked_at = 0;
    g_mutex_unlock(&feed->lock);
    eventfd_write(feed->wakeup_fd, 1);
}

/* A status of thousands of jobs loads the broker, so a slow answer makes the next pause longer. */
static void rest(int64_t took_ms)
{
    g_usleep(1000 * (gulong)CLAMP(10 * took_ms, PERIOD_MS, LONGEST_REST_MS));
}

static void *run(void *data)
{
    struct feed *feed = data;

    for (;;) {
        int64_t began = clock_ms();
        struct news news = {0};

        note_question(feed, began);
        if (fetch(feed, &news.status, &news.trouble) < 0)
            link_close(&feed->link);
        publish(feed, &news);
        rest(clock_ms() - began);
    }
    return NULL;
}

struct feed *feed_start(const struct endpoint *endpoint, struct link link, struct problem *problem)
{
    int wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    sigset_t all;
    sigset_t before;

    if (wakeup_fd < 0) {
        problem_format(problem, "cannot make an eventfd: %s", strerror(errno));
        return NULL;
    }

    struct feed *feed = g_new(struct feed, 1);
    *feed = (struct feed){.endpoint = *endpoint, .link = link, .wakeup_fd = wakeup_fd};
    g_mutex_init(&feed->lock);

    /* ncurses' handlers must interrupt the thread that draws. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    g_thread_unref(g_thread_new("feed", run, feed));
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return feed;
}

int feed_fd(const struct feed *feed)
{
    return feed->wakeup_fd;
}

struct news feed_take(struct feed *feed)
{
    eventfd_t count;

    eventfd_read(feed->wakeup_fd, &count);
    g_mutex_lock(&feed->lock);
    struct news news = feed->news;
    int64_t silence = feed->asked_at ? clock_ms() - feed->asked_at : 0;
    feed->news.status = NULL;
    g_mutex_unlock(&feed->lock);

    if (silence > SILENCE_MS)
        problem_format(&news.trouble, "the broker has not answered for %s",
                       quantity_duration(silence).text);
    return news;
}
