/* service.json, which keeps drains and failures for the next broker. A thread writes it. */
#pragma once

#include "broker/gpus/cards.h"

struct service_file;

/* Reads the file into `cards`. Failures from before the last boot are dropped. */
struct service_file *service_file_open(const char *folder, struct cards *cards,
                                       struct problem *problem);
/* Waits for the last write. */
void service_file_close(struct service_file *file);

void service_file_save(struct service_file *file, const struct cards *cards);

/* Whether every write has ended, and whether the last one failed. */
bool service_file_is_settled(const struct service_file *file);
bool service_file_has_failed(const struct service_file *file);
