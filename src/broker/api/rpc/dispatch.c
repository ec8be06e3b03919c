#include "broker/api/rpc/dispatch.h"

#include <string.h>

#include "broker/api/access.h"
#include "broker/api/rpc/jobs.h"
#include "broker/api/rpc/queries.h"
#include "broker/api/rpc/reload.h"
#include "broker/api/rpc/service.h"
#include "common/array.h"

static const struct order *find(const char *verb)
{
    static const struct order *const tables[] = {control_orders, queries_orders, reload_orders,
                                                 service_orders};

    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct order *order = tables[i]; order->verb; order++) {
            if (strcmp(order->verb, verb) == 0)
                return order;
        }
    }
    return NULL;
}

static int carry_out(struct connection *connection, const char *verb, const json_t *arguments,
                     struct problem *problem)
{
    const struct order *order = find(verb);

    if (!order)
        return problem_set(problem, "the broker does not know this order; upgrade it");
    if (!json_is_object(arguments))
        return problem_set(problem, "the order's arguments are not a JSON object");
    if (connection->abandoned)
        return problem_set(problem, "the broker is still at this client's last order");
    if (order->deed && access_check_administrator(connection, order->deed, problem) < 0)
        return -1;
    return order->carry_out(connection, arguments, problem);
}

void orders_dispatch(struct connection *connection, const struct wire_message *message)
{
    json_t *arguments = json_loads(*message->text ? message->text : "{}", 0, NULL);
    struct problem problem;

    if (carry_out(connection, message->name, arguments, &problem) < 0)
        connection_reject(connection, "%s", problem.text);
    json_decref(arguments);
}
