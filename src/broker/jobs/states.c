#include "broker/jobs/states.h"

#define IN(state) (1U << (state))

#define WITH_GRANT (IN(JOB_ON_GPU) | IN(JOB_SUSPENDING) | IN(JOB_RELEASING))
#define WITHOUT_GRANT \
    (IN(JOB_IDLE) | IN(JOB_PENDING) | IN(JOB_WAITING) | IN(JOB_ON_CPU) | IN(JOB_SUSPENDED))

/* Only the scheduler's events lead from one group of states to the other. */
static const struct {
    unsigned from;
    enum job_state to;
} job_transitions[JOB_EVENTS] = {
    [JOB_IS_GRANTED] = {WITHOUT_GRANT, JOB_ON_GPU},
    [JOB_GIVES_BACK] = {WITH_GRANT, JOB_IDLE},

    [JOB_HOLDS] = {WITH_GRANT, JOB_ON_GPU},
    [JOB_STARTS_SUSPENDING] = {WITH_GRANT, JOB_SUSPENDING},
    [JOB_LETS_GO] = {WITH_GRANT, JOB_RELEASING},

    [JOB_RESTS] = {WITHOUT_GRANT, JOB_IDLE},
    [JOB_SEEKS_ADMISSION] = {WITHOUT_GRANT, JOB_PENDING},
    [JOB_BLOCKS] = {WITHOUT_GRANT, JOB_WAITING},
    [JOB_COMPUTES] = {WITHOUT_GRANT, JOB_ON_CPU},
    [JOB_IS_SUSPENDED] = {WITHOUT_GRANT, JOB_SUSPENDED},
    [JOB_ENDS] = {WITHOUT_GRANT, JOB_ENDED},
};

int job_state_after(enum job_state state, enum job_event event)
{
    return job_transitions[event].from & IN(state) ? (int)job_transitions[event].to : -1;
}

int member_state_after(enum member_state state, enum member_event event)
{
    bool holds = state == MEMBER_HOLDING;
    bool releases = state == MEMBER_RELEASING;

    switch (event) {
    case MEMBER_WAITS:
        return holds ? -1 : MEMBER_WAITING;
    case MEMBER_STANDS_BY:
        return holds ? -1 : MEMBER_STANDBY;
    case MEMBER_TRIES:
        return state == MEMBER_IDLE || state == MEMBER_STANDBY ? MEMBER_WAITING : -1;
    case MEMBER_DELEGATES:
        return MEMBER_DELEGATED;
    case MEMBER_IS_GRANTED:
        return MEMBER_HOLDING;
    case MEMBER_IS_PLACED:
        if (holds || state == MEMBER_WAITING)
            return MEMBER_DELEGATED;
        return state == MEMBER_STANDBY ? MEMBER_IDLE : -1;
    case MEMBER_IS_EXCLUDED:
    case MEMBER_GIVES_UP:
        return releases ? MEMBER_RELEASING : MEMBER_IDLE;
    case MEMBER_LETS_GO:
        return holds || releases ? MEMBER_RELEASING : MEMBER_IDLE;
    case MEMBER_IS_CLEARED:
        return MEMBER_IDLE;
    default:
        return -1;
    }
}

bool job_state_has_grant(enum job_state state)
{
    return WITH_GRANT & IN(state);
}

enum phase job_state_phase(enum job_state state)
{
    if (job_state_has_grant(state))
        return PHASE_GPU;
    if (state == JOB_PENDING || state == JOB_WAITING)
        return PHASE_WAITING;
    if (state == JOB_SUSPENDED)
        return PHASE_SWAPPED;
    return state == JOB_ON_CPU ? PHASE_CPU : PHASE_IDLE;
}
