/* Fuzzes the parsers of sizes and of settings, with the same text for each. */
#include "api/settings.h"
#include "input.h"

#include <string.h>

static void check_size(const char *text) {
    size_t absolute = 1, of_whole = 1, again;
    bool is_absolute = !gpualloc_parse_size(text, 0, &absolute);
    bool is_size = !gpualloc_parse_size(text, 80 * GA_GIB, &of_whole);
    INSIST(is_size || *gpualloc_last_error(), "a refusal has no message");
    INSIST(!is_absolute || (is_size && absolute == of_whole), "the whole changed an absolute size");
    INSIST(is_absolute || !is_size || (strchr(text, '%') && of_whole <= 80 * GA_GIB), "a share of %zu",
           of_whole);
    char digits[24];
    snprintf(digits, sizeof digits, "%zu", absolute);
    INSIST(!is_absolute || (!gpualloc_parse_size(digits, 0, &again) && again == absolute), "%s", digits);
    if (*text && strlen(text) < 19 && !text[strspn(text, "0123456789")])
        INSIST(is_absolute && absolute == strtoull(text, NULL, 10), "plain digits gave %zu", absolute);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"backend", "limit",  "ipc",         "guard",      "trace",
                                        "threads", "inject", "sim_devices", "sim_memory", "sim_seed"};
    char *text = strndup((const char *)data, size);
    INSIST(text, "out of memory");
    if (narration_wanted())
        fprintf(stderr, "read '%s' as a size, and as each setting\n", text);
    check_size(text);
    gpualloc_configure(text, "1");
    for (size_t i = 0; i < GA_COUNT(names); i++)
        INSIST(!gpualloc_configure(names[i], text) || strcasestr(gpualloc_last_error(), names[i]),
               "the error does not name the setting: %s", gpualloc_last_error());
    INSIST(!ga_settings_load(), "what was accepted cannot be loaded: %s", gpualloc_last_error());
    ga_settings_forget();
    free(text);
    return 0;
}
