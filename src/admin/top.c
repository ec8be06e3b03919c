/* gpu_assigner top: a live view of the GPUs and the queue. */
#include <curses.h>
#include <limits.h>
#include <poll.h>
#include <unistd.h>

#include "admin/contact.h"
#include "admin/top/feed.h"
#include "admin/top/frame.h"
#include "common/exit_codes.h"

#define REDRAW_MS 1000 /* even without news, since silence is news too */
#define CONTROL(letter) ((letter) & 0x1f)

static void list_jobs(struct frame *frame)
{
    job_list_free(frame->list);
    frame->list = job_list_new(frame->status, !frame->unfolded);
}

static void take_news(struct frame *frame, struct feed *feed)
{
    struct news news = feed_take(feed);

    frame->trouble = news.trouble;
    if (!news.status)
        return;
    json_decref(frame->status);
    frame->status = news.status;
    list_jobs(frame);
}

/* How many rows the key scrolls by. */
static int scroll_of(int key, const struct window *rows)
{
    switch (key) {
    case KEY_UP:
    case 'k':
        return -1;
    case KEY_DOWN:
    case 'j':
        return 1;
    case KEY_PPAGE:
        return -rows->shown;
    case KEY_NPAGE:
    case ' ':
        return rows->shown;
    case KEY_HOME:
    case 'g':
        return -rows->total;
    case KEY_END:
    case 'G':
        return rows->total;
    default:
        return 0;
    }
}

static void obey(struct frame *frame, int key)
{
    struct window *gpus = &frame->gpus;

    frame->rows.first += scroll_of(key, &frame->rows);
    if (key == '\t')
        gpus->first = gpus->first + gpus->shown < gpus->total ? gpus->first + gpus->shown : 0;
    if (key == CONTROL('l'))
        clearok(curscr, TRUE);
    if (key == 'f') {
        frame->unfolded = !frame->unfolded;
        list_jobs(frame);
    }
}

/* Returns false if the terminal has gone. A resize interrupts it. */
static bool await_change(const struct feed *feed)
{
    struct pollfd sources[] = {{STDIN_FILENO, POLLIN, 0}, {feed_fd(feed), POLLIN, 0}};

    poll(sources, 2, REDRAW_MS);
    return !(sources[0].revents & ~POLLIN);
}

static void watch(struct frame *frame, struct feed *feed)
{
    for (int key = ERR; key != 'q' && key != 'Q'; key = getch()) {
        obey(frame, key);
        take_news(frame, feed);
        erase();
        frame_draw(frame, LINES, COLS);
        refresh();
        if (key == ERR && !await_change(feed))
            return;
    }
}

/* Takes over the link. */
static int show(struct frame *frame, const struct endpoint *endpoint, struct link link)
{
    struct problem problem;
    struct feed *feed = feed_start(endpoint, link, &problem);

    if (!feed)
        return command_fail(EX_OSERR, &problem);
    if (screen_open(&problem) < 0)
        return command_fail(EXIT_USAGE, &problem);
    list_jobs(frame);
    watch(frame, feed);
    screen_close();
    return EX_OK;
}

int command_top(struct admin *admin, char **words)
{
    static const struct problem no_terminal = {
        "top needs a terminal; use 'gpu_assigner status', or 'ssh -t' on another machine"};
    struct wire_message welcome;
    struct frame frame = {0};
    struct link link;

    command_parse("top", (struct option_spec[]){{0}}, words, NULL);
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return command_fail(EXIT_USAGE, &no_terminal);

    int code = contact_open(admin, &link, &welcome);
    if (code != EX_OK)
        return code;
    code = contact_request(&link, WIRE_STATUS, EX_UNAVAILABLE, &frame.status);
    if (code == EX_OK)
        code = show(&frame, &admin->endpoint, link);
    else
        link_close(&link);
    job_list_free(frame.list);
    json_decref(frame.status);
    return code;
}
