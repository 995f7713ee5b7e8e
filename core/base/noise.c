#include "base/noise.h"
#include "base/base.h"

#include <string.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "noise words are stored as they are");

void gpualloc_noise(void *host, size_t size, uint64_t seed, uint64_t offset) {
    char *out = host;
    uint64_t index = offset / 8, word;
    if (offset % 8 && size) {
        size_t head = ga_min(8 - offset % 8, size);
        word = ga_noise_word(seed, index++) >> 8 * (offset % 8);
        memcpy(out, &word, head);
        out += head;
        size -= head;
    }
    for (; size >= 8; out += 8, size -= 8) {
        word = ga_noise_word(seed, index++);
        memcpy(out, &word, 8);
    }
    if (size) {
        word = ga_noise_word(seed, index);
        memcpy(out, &word, size);
    }
}
