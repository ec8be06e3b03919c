/* A private broker: whom it serves, and when it ends. */
#ifndef BROKER_API_PRIVATE_BROKER_H
#define BROKER_API_PRIVATE_BROKER_H

#include "broker/state.h"

int tenancy_open(struct broker *broker, struct problem *problem);
void tenancy_close(struct broker *broker);
int tenancy_check_client(const struct connection *connection, struct problem *problem);

#endif
