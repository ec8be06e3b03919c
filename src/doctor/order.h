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
    ORDER_RESOLVE,      /* see that each hooked function has one address for all its versions */
    ORDER_FORK,         /* succeeds if a forked child can use the driver */
    ORDER_ATTRIBUTE,    /* read the one of device 0 whose number is in `bytes` */
};

struct order {
    enum order_type type;
    uint64_t bytes;
};

struct order_result {
    bool done;
    struct problem problem;
    struct driver_devices devices; /* as last listed */
    int attribute;                 /* as last read */
};

#endif
