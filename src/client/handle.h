/* The inside of an aga_t: a session that threads can share and a fork cannot harm. */
#pragma once

#include <pthread.h>

#include "aga.h"
#include "client/session.h"
#include "client/steps.h"
#include "client/terms.h"

struct aga {
    pthread_mutex_t lock; /* guards the rest; never held while waiting for a GPU */
    pthread_cond_t changed;
    bool polling;     /* one thread waits on the socket, and the others on `changed` */
    unsigned waiters; /* threads inside aga_acquire() */
    bool forked;
    struct session session;
    char name[WIRE_NAME_MAX + 1];

    struct terms terms;
    struct demand demand;
    char *on;
    bool movable;
    uint64_t command;
    struct steps steps;
    int64_t looked_at; /* when the program last checked for an offer */

    int pollable;   /* an epoll of the socket and the next two; -1 until aga_fd() is called */
    int offer_flag; /* an eventfd that is set while the program should move */
    int alarm;      /* a timerfd, for when to look for a broker again */
    int64_t alarm_at;
    unsigned polled_link; /* the value of session.links when the socket was added to the epoll */

    struct aga *next; /* among the process's handles */
};

/* This thread's latest failure. */
struct problem *handle_problem(void);
#define handle_fail(code, ...) (problem_format(handle_problem(), __VA_ARGS__), (code))

/* Returns a handle that is not connected yet, or NULL. */
aga_t *handle_new(const char *name);
void handle_free(aga_t *aga);

/* What follows returns AGA_OK or an aga_error, and needs the lock that handle_enter() takes. */
int handle_enter(aga_t *aga);
/* Unlocks, and passes `result` through. */
int handle_leave(aga_t *aga, int result);

int handle_connect(aga_t *aga);

/* Takes in what the broker has sent, without waiting. Fails while there is no broker. */
int handle_catch_up(aga_t *aga);

/* Waits, with the lock released, until the session may have changed. */
int handle_wait(aga_t *aga, int64_t deadline);

/* Waits for the answer to the latest request. */
int handle_settle(aga_t *aga, int64_t timeout_ms);

int handle_pollable(aga_t *aga);
