/* What each job has used, on its way to the store. */
#ifndef BROKER_PERSIST_ACCOUNTS_H
#define BROKER_PERSIST_ACCOUNTS_H

#include "broker/api/rpc/rpc.h"

/* Brings back the last broker's jobs through saved_state_read(). */
int accounts_open(struct broker *broker, struct problem *problem);
/* Live jobs' records stay open, for the next broker. */
void accounts_close(struct broker *broker);

/* The job may have changed. Its account and its books are stored a moment later. */
void accounts_note(struct broker *broker, struct job *job);
void accounts_note_survey(struct broker *broker, const struct survey *survey, gpu_set gpus);
void accounts_end(struct broker *broker, struct job *job);

void accounts_add_notes(const struct broker *broker, json_t *notes);

/* Sets `done` off when the store has been handed every job that has ended or changed, and with
 * `running` every other job's account up to now. A later call replaces the event. */
void accounts_refresh(struct broker *broker, bool running, struct event *done);

struct store *accounts_store(const struct broker *broker);

#endif
