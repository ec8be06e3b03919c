#include "client/endpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/dial.h"
#include "common/batch.h"
#include "common/hash.h"
#include "common/options.h"
#include "common/variables.h"
#include "wire/names.h"

#define JOB_NUMBERS 1000000000U /* batch jobs' brokers get numbers from here to twice this */

struct pin {
    char text[BATCH_ID_SIZE + 16];
};

unsigned endpoint_of_batch_job(unsigned named_port)
{
    char job[BATCH_ID_SIZE];

    if (!batch_job(job, sizeof job))
        return 0;

    char whole[2 * BATCH_ID_SIZE];
    snprintf(whole, sizeof whole, "%s/%u/%u", job, geteuid(), named_port);
    return JOB_NUMBERS + (unsigned)(hash_add(HASH_EMPTY, whole, strlen(whole)) % JOB_NUMBERS);
}

/* The pin names the batch job, since the jobs that it submits inherit its variables. */
static struct pin pin_for(unsigned port)
{
    char job[BATCH_ID_SIZE];
    struct pin pin = {""};

    if (batch_job(job, sizeof job))
        snprintf(pin.text, sizeof pin.text, "%s/%u", job, port);
    return pin;
}

void endpoint_pin(unsigned port)
{
    struct pin pin = pin_for(port);

    if (*pin.text)
        setenv(VAR_JOB_BROKER, pin.text, 1);
}

static unsigned choose_broker(unsigned named_port)
{
    unsigned own = endpoint_of_batch_job(named_port);

    if (!own || variables_equal(VAR_JOB_BROKER, pin_for(named_port).text))
        return named_port;
    if (variables_equal(VAR_JOB_BROKER, pin_for(own).text) || dial_finds_own(own))
        return own;
    return named_port;
}

int endpoint_complete(struct endpoint *endpoint, struct problem *problem)
{
    const char *port = variables_get(VAR_PORT);

    if (!endpoint->port && port && option_port(port, &endpoint->port, problem) < 0)
        return problem_set(problem, VAR_PORT ": %s; correct or unset it", problem->text);
    if (!endpoint->port)
        endpoint->port = NAMES_DEFAULT_PORT;
    if (!endpoint->address)
        endpoint->address = variables_get(VAR_ADDRESS);
    if (!endpoint->address)
        endpoint->address = ENDPOINT_DEFAULT_ADDRESS;
    if (!endpoint->token_file)
        endpoint->token_file = variables_get(VAR_TOKEN_FILE);
    if (!endpoint->named_port)
        endpoint->named_port = endpoint->port;
    if (!endpoint->token_file && !endpoint_is_of_batch_job(endpoint->port))
        endpoint->port = choose_broker(endpoint->port);
    return 0;
}
