/* Telling members, and the readers of `status`, where a job stands and why. */
#ifndef BROKER_JOBS_NOTIFY_H
#define BROKER_JOBS_NOTIFY_H

#include "broker/state.h"

#define STANDING_IN_LOBBY "other jobs that swap are first, and their contexts need the room"

/* Why a queued job has no GPU yet, or why a holder was chosen. */
const char *standing_reason(const struct broker *broker, const struct job *job);
/* Why a holder is asked to move off, or NULL if it is not. */
const char *standing_why_asked(const struct broker *broker, const struct job *job);

void standing_tell(const struct broker *broker, struct member *member);
void standing_tell_offered(struct member *member, gpu_set gpus);

/* Tells the cap of a job under --gpus auto. */
void standing_tell_cap(const struct broker *broker, struct member *member);

/* Answers a check, or a request for a seat, with the GPUs that could be granted. */
void standing_tell_eligible(const struct broker *broker, struct member *member, gpu_set gpus);

/* The same for a launcher that wants a seat. */
const char *standing_seat_reason(const struct seat *seat);
void standing_tell_unseated(struct member *launcher);

void standing_refuse(struct member *member, enum wire_standing how, const char *why);
void standing_refuse_beyond_grant(const struct broker *broker, struct member *member);

/* Far back, not every step is worth telling, or each job that left would wake all the others. */
bool standing_is_news(size_t old_place, size_t place);

/* Counts the queue, and tells those who have moved up. */
void standing_recount(struct broker *broker);

enum job_phase standing_phase(const struct broker *broker, const struct job *job);

#endif
