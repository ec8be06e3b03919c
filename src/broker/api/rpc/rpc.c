#include "broker/api/rpc/rpc.h"

#include <stdlib.h>

void rpc_answer(struct connection *connection, json_t *answer)
{
    char *text = json_dumps(answer, JSON_COMPACT);

    json_decref(answer);
    connection_send(connection, &(struct wire_message){.type = WIRE_REPORT, .text = text});
    free(text);
}

json_t *to_json_text(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    return json_string(valid);
}

json_t *to_json_uid(uid_t uid)
{
    return uid == CONNECTION_NO_UID ? json_null() : json_integer(uid);
}
