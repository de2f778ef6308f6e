/* Seeded random input for property tests, so that a failure happens again. */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* From 0 to `bound` - 1. */
static inline int64_t roll(int64_t bound)
{
    static unsigned short seed[3] = {1, 2, 3};
    int64_t high = nrand48(seed);
    return (high << 31 | nrand48(seed)) % bound;
}

/* Fills `text` with a string of fewer than `size` characters from `alphabet`. */
static inline void roll_text(const char *alphabet, char *text, size_t size)
{
    int64_t length = roll((int64_t)size);
    for (int64_t i = 0; i < length; i++)
        text[i] = alphabet[roll((int64_t)strlen(alphabet))];
    text[length] = '\0';
}
