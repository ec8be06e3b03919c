#include "broker/base/json.h"

#include "broker/base/connection.h"

json_t *to_json_text(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    return json_string(valid);
}

json_t *to_json_uid(uid_t uid)
{
    return uid == CONNECTION_NO_UID ? json_null() : json_integer(uid);
}
