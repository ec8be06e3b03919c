/* A private broker: whom it serves, and when it ends. */
#ifndef BROKER_API_PRIVATE_BROKER_H
#define BROKER_API_PRIVATE_BROKER_H

#include "broker/state.h"

int private_broker_open(struct broker *broker, struct problem *problem);
void private_broker_close(struct broker *broker);
int private_broker_check_client(const struct connection *connection, struct problem *problem);

#endif
