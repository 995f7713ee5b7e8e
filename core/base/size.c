/* Sizes as people write and read them. strtod is of no use here: it follows the host's locale. */
#include "base/base.h"

#include <stdio.h>
#include <string.h>

__extension__ typedef unsigned __int128 wide;

typedef struct ratio {
    wide numerator, denominator;
} ratio;

static const char prefixes[] = "KMGTP";

static const char *skip_blanks(const char *text) {
    return text + strspn(text, " \t\r\n");
}

static bool accept_letter(const char **text, char capital) {
    bool found = **text == capital || **text == capital - 'A' + 'a';
    *text += found;
    return found;
}

/* Stops before the digits could overflow a product with a 64-bit unit; the caller then meets a
 * stray digit. */
static bool read_decimal(const char **text, ratio *number) {
    const wide most = UINT64_MAX;
    bool any = false, fraction = false;
    for (;; ++*text) {
        unsigned digit = (unsigned)(**text - '0');
        if (**text == '.' && !fraction) {
            fraction = true;
        } else if (digit < 10 && number->numerator * 10 + digit <= most && number->denominator <= most) {
            number->numerator = number->numerator * 10 + digit;
            number->denominator *= fraction ? 10 : 1;
            any = true;
        } else {
            return any;
        }
    }
}

/* As in coreutils, K and KiB are 1024 and KB is 1000. */
static uint64_t read_unit(const char **text) {
    uint64_t binary = 1024, decimal = 1000;
    for (const char *prefix = prefixes; *prefix; prefix++, binary *= 1024, decimal *= 1000) {
        if (accept_letter(text, *prefix)) {
            bool says_binary = accept_letter(text, 'I');
            return accept_letter(text, 'B') && !says_binary ? decimal : binary;
        }
    }
    accept_letter(text, 'B');
    return 1;
}

gpualloc_status gpualloc_parse_size(const char *text, size_t whole, size_t *size) {
    if (!text || !size)
        return GA_FAIL(INVALID_ARGUMENT, "gpualloc_parse_size was given a null pointer");
    ratio number = {0, 1};
    const char *rest = skip_blanks(text);
    bool valid = read_decimal(&rest, &number);
    rest = skip_blanks(rest);
    if (*rest == '%' && whole) {
        rest++;
        number.denominator *= 100;
        valid &= number.numerator <= number.denominator;
        number.numerator *= whole;
    } else {
        uint64_t unit = read_unit(&rest);
        valid &= unit > 1 || number.numerator % number.denominator == 0;
        number.numerator *= unit;
    }
    wide bytes = number.numerator / number.denominator;
    if (!valid || *skip_blanks(rest) || bytes > SIZE_MAX)
        return GA_FAIL(INVALID_ARGUMENT,
                       "'%.40s' is not a size below 2^64 bytes, such as 4096, 512M or 1.5GiB%s", text,
                       whole ? ", or a share up to 100%" : "");
    *size = (size_t)bytes;
    return GPUALLOC_OK;
}

ga_size_text ga_pretty(size_t size) {
    ga_size_text pretty;
    if (size < GA_KIB) {
        snprintf(pretty.text, sizeof pretty.text, "%zu bytes", size);
    } else {
        size_t power = ga_min(ga_log2(size) / 10, strlen(prefixes));
        snprintf(pretty.text, sizeof pretty.text, "%.2f %ciB", (double)size / (double)(1ULL << 10 * power),
                 prefixes[power - 1]);
    }
    return pretty;
}
