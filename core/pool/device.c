#include "pool/device.h"

#include "pool/pool.h"

ga_device ga_devices[GA_MAX_DEVICES];
int ga_device_count;

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

gpualloc_status ga_devices_start(void) {
    int count;
    GA_TRY(ga_checked(ga_driver.device_count(&count), "count the devices"));
    if (!count)
        return GA_FAIL(NO_DEVICE, "the NVIDIA driver sees no device");
    ga_device_count = count < GA_MAX_DEVICES ? count : GA_MAX_DEVICES;
    for (int device = 0; device < ga_device_count; device++) {
        ga_devices[device].context = 0;
        GA_TRY(ga_checked(ga_driver.device_facts(device, &ga_devices[device].facts), "describe a device"));
    }
    return GPUALLOC_OK;
}

static gpualloc_status was_reset(int device, bool *reset) {
    ga_id known = ga_devices[device].context, id = known;
    ga_result result = known ? ga_driver.context_id(device, &id) : GA_SUCCESS;
    *reset = result == GA_CONTEXT_DESTROYED || id != known;
    return ga_checked(*reset ? GA_SUCCESS : result, "identify a device's context");
}

static gpualloc_status update_locked(int device, bool open) {
    bool reset;
    GA_TRY(was_reset(device, &reset));
    if (reset) {
        /* In this order, so that other threads keep coming to the lock until the pools are safe. */
        ga_pools_after_reset(device);
        ga_devices[device].context = 0;
    }
    if (!open || ga_devices[device].context)
        return GPUALLOC_OK;
    ga_id id;
    GA_TRY(ga_checked(ga_driver.context_open(device, &id), "open the device"));
    GA_TRY(ga_pools_after_open(device));
    ga_devices[device].context = id;
    return GPUALLOC_OK;
}

static gpualloc_status update(int device, bool open) {
    bool reset;
    GA_TRY(was_reset(device, &reset));
    if (!reset && (!open || ga_devices[device].context))
        return GPUALLOC_OK;
    unsigned mode = ga_relax();
    pthread_mutex_lock(&opening);
    gpualloc_status status = update_locked(device, open);
    pthread_mutex_unlock(&opening);
    ga_unrelax(mode);
    return status;
}

gpualloc_status ga_device_ready(int device) {
    return update(device, true);
}

gpualloc_status ga_devices_refresh(void) {
    for (int device = 0; device < ga_device_count; device++)
        GA_TRY(update(device, false));
    return GPUALLOC_OK;
}

gpualloc_status ga_devices_in_use(ga_device_set *devices) {
    GA_TRY(ga_devices_refresh());
    *devices = 0;
    for (int device = 0; device < ga_device_count; device++) {
        bool active = ga_devices[device].context;
        if (!active) {
            GA_TRY(ga_checked(ga_driver.context_active(device, &active), "ask whether a device is in use"));
            GA_TRY(active ? ga_device_ready(device) : GPUALLOC_OK);
        }
        *devices |= (ga_device_set)active << device;
    }
    return GPUALLOC_OK;
}

static gpualloc_status check_index(int device) {
    if (device < 0 || device >= ga_device_count)
        return GA_FAIL(NO_DEVICE, "there is no device %d: the devices are 0 to %d", device,
                       ga_device_count - 1);
    return GPUALLOC_OK;
}

static gpualloc_status adopt_context(int device, ga_id id) {
    GA_TRY(check_index(device));
    if (id != ga_devices[device].context)
        GA_TRY(ga_device_ready(device));
    if (id != ga_devices[device].context)
        return GA_FAIL(UNSUPPORTED, "this CUDA context is not device %d's primary one, which cudart uses",
                       device);
    return GPUALLOC_OK;
}

gpualloc_status ga_device_current(int *device) {
    ga_id id;
    ga_result result = ga_driver.current_id(&id);
    for (*device = 0; !result && *device < ga_device_count; ++*device)
        if (id == ga_devices[*device].context)
            return GPUALLOC_OK;
    if (result != GA_NO_CONTEXT && result != GA_CONTEXT_DESTROYED)
        GA_TRY(ga_checked(result, "identify the current context"));
    GA_TRY(ga_checked(ga_driver.current_device(device), "find the current device"));
    if (!result)
        return adopt_context(*device, id);
    GA_TRY(check_index(*device));
    GA_TRY(ga_device_ready(*device));
    return ga_checked(ga_driver.context_bind(*device), "make the device current");
}

gpualloc_status ga_device_choose(int *device) {
    return *device == GPUALLOC_CURRENT_DEVICE ? ga_device_current(device) : check_index(*device);
}

gpualloc_status ga_device_open(int *device) {
    if (*device == GPUALLOC_CURRENT_DEVICE)
        return ga_device_current(device);
    GA_TRY(check_index(*device));
    return ga_device_ready(*device);
}

gpualloc_status ga_device_of_stream(gpualloc_stream stream, int *device) {
    if (ga_stream_is_implicit(stream))
        return ga_device_current(device);
    ga_id id;
    GA_TRY(ga_checked(ga_driver.stream_context(stream, device, &id), "find the stream's device"));
    return adopt_context(*device, id);
}

gpualloc_status ga_enter(int device, bool *pushed) {
    ga_id id;
    *pushed = ga_driver.current_id(&id) || id != ga_devices[device].context;
    return *pushed ? ga_checked(ga_driver.context_push(device), "switch device") : GPUALLOC_OK;
}

gpualloc_status ga_device_available(int device, size_t *bytes) {
    return GA_ON_DEVICE(device, ga_driver.memory_available(bytes), "ask how much device memory is free");
}
