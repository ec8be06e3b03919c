/* What doctor asks of aga-subject, and what comes back, over a packet socket. */
#ifndef DOCTOR_ORDER_H
#define DOCTOR_ORDER_H

#include "gpu/driver.h"

enum order_type {
    ORDER_LIST,         /* initialise the driver, and list the devices */
    ORDER_RELIST,       /* the same, after emptying CUDA_VISIBLE_DEVICES */
    ORDER_CONTEXT,      /* make a context on device 0 */
    ORDER_ALLOCATE,     /* `bytes`, and see that data survive at both ends */
    ORDER_FREE,         /* that allocation */
    ORDER_DROP_CONTEXT, /* release the context */
    ORDER_RESOLVE,      /* see that the interposer can tell each function that it wraps */
    ORDER_FORK,         /* succeeds if a forked child can use the driver */
    ORDER_ATTRIBUTE,    /* read the one of device 0 whose number is in `bytes` */

    /* Each of these needs a context. */
    ORDER_SIZES,    /* ask what is free, and the total */
    ORDER_MAP,      /* map `bytes` as the heap of a job that swaps does, and fill them */
    ORDER_PARK,     /* copy them to the host, and unmap them */
    ORDER_RESTORE,  /* bring them back, and see that they are the same */
    ORDER_DESCRIBE, /* see that the driver takes their address for device memory */
    ORDER_IPC,      /* succeeds if they can be shared by legacy IPC */
    ORDER_FENCE,    /* see that a fence waits for a non-blocking stream, and time a bare one */
    ORDER_SPIN,     /* time ORDER_SPIN_MS of work, in kernels of `bytes` milliseconds */

    /* For a process whose cap is `bytes`. */
    ORDER_RUNTIME, /* see that NVIDIA's runtime is held to it */
    ORDER_CUBLAS,  /* likewise */
};

#define ORDER_SPIN_MS 120

struct order {
    enum order_type type;
    uint64_t bytes;
};

struct order_result {
    bool done;
    bool lacking; /* it was not done for want of a library or a function */
    struct problem problem;
    struct driver_devices devices; /* as last listed */
    int attribute;                 /* as last read */
    size_t free, total;            /* likewise */
    double ms;                     /* that the subject has timed, or else negative */
};

#endif
