/* Reads bytes as a program for the C interface, runs it on the simulated device, and holds the library to a
 * shadow model. Any disagreement prints its cause and aborts. Fuzzers give it their input, and tests a seed's
 * noise. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns the number of operations. With `narrate`, prints each before it runs. */
size_t model_run(const uint8_t *program, size_t size, bool narrate);
