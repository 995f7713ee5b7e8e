#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local ga_message last_error;

void ga_explain(const char *format, ...) {
    char message[sizeof last_error.text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_error.text, message, strlen(message) + 1);
}

const char *gpualloc_last_error(void) {
    return last_error.text;
}

ga_message ga_save_message(void) {
    return last_error;
}

const char *gpualloc_status_name(gpualloc_status status) {
#define NAME(id, name) name,
    static const char *const names[] = {GPUALLOC_STATUSES(NAME)};
    return (size_t)status < GA_COUNT(names) ? names[status] : "unknown";
}
