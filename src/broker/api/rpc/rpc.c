#include "broker/api/rpc/rpc.h"

#include <stdlib.h>

void rpc_answer(struct connection *connection, json_t *answer)
{
    char *text = json_dumps(answer, JSON_COMPACT);

    json_decref(answer);
    connection_send(connection, &(struct wire_message){.type = WIRE_REPORT, .text = text});
    free(text);
}
