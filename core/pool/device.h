/* Devices and their primary contexts. A context's ID changes when the device is reset, which is how a reset
 * is noticed. Noticing one visits every pool, so call only ga_enter and ga_device_available with a
 * pool or lane locked. */
#pragma once

#include "backend/backend.h"
#include "base/lock.h"

typedef uint32_t ga_device_set;

typedef struct ga_device {
    ga_device_facts facts;
    _Atomic ga_id context; /* 0 while not open */
} ga_device;

extern ga_device ga_devices[GA_MAX_DEVICES];
extern int ga_device_count;

gpualloc_status ga_devices_start(void);

/* Opens the device, or reopens it after a reset. */
gpualloc_status ga_device_ready(int device);

/* The thread's current device, ready. A thread that has none gets device 0, as it would from cudart. */
gpualloc_status ga_device_current(int *device);

/* Checks a user's device number, and turns GPUALLOC_CURRENT_DEVICE into one. It does not open another. */
gpualloc_status ga_device_choose(int *device);

/* As ga_device_choose, and ready. */
gpualloc_status ga_device_open(int *device);

/* The stream's device, ready. */
gpualloc_status ga_device_of_stream(gpualloc_stream stream, int *device);

/* Notices any reset, so that no event of a dead context is used afterwards. */
gpualloc_status ga_devices_refresh(void);

/* Refreshes, and gives every device that anyone in the process has a context on, opened. */
gpualloc_status ga_devices_in_use(ga_device_set *devices);

/* Makes an open device current until ga_leave. */
gpualloc_status ga_enter(int device, bool *pushed);

static inline void ga_leave(bool pushed) {
    if (pushed)
        ga_driver.context_pop();
}

/* The bytes that are free on an open device. */
gpualloc_status ga_device_available(int device, size_t *bytes);

/* Evaluates a driver call with the device current, and gives a status. */
#define GA_ON_DEVICE(device, call, doing)                                                                    \
    __extension__({                                                                                          \
        bool ga_pushed;                                                                                      \
        gpualloc_status ga_status = ga_enter(device, &ga_pushed);                                            \
        if (!ga_status) {                                                                                    \
            ga_status = ga_checked(call, doing);                                                             \
            ga_leave(ga_pushed);                                                                             \
        }                                                                                                    \
        ga_status;                                                                                           \
    })
