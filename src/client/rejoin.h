/* Reconnecting to the next broker on the port, and repeating what the last one was told.
 *
 * Nothing here waits for the broker, which may be slow to start. The messages are sent together,
 * and session_update() receives their answers as usual. */
#pragma once

#include "client/session.h"

/* Fills in what every hello of the session has. `batch` is room for a string. */
struct wire_message rejoin_hello(const struct session *session, char batch[WIRE_NAME_MAX + 1]);

/* Tries once, and on failure sets when to try again. */
void rejoin_attempt(struct session *session);

/* Closes a link that has failed, and sets when to try again. */
void rejoin_later(struct session *session);
