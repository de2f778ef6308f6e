/* Seeded choices for property tests: every run makes the same ones. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* splitmix64 */
static inline uint64_t random_next(uint64_t *seed)
{
    uint64_t value = *seed += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

static inline size_t random_below(uint64_t *seed, size_t limit)
{
    return (size_t)(random_next(seed) % limit);
}

/* The rest draw on a seed of their own, for tests that need not choose one. */

static inline size_t random_pick(size_t limit)
{
    static uint64_t seed = 1;
    return random_below(&seed, limit);
}

/* As random_pick(), for quantities that are signed. */
static inline int64_t roll(int64_t bound)
{
    return (int64_t)random_pick((size_t)bound);
}

/* Fills `text` with a string of fewer than `size` characters from `alphabet`. */
static inline void roll_text(const char *alphabet, char *text, size_t size)
{
    size_t length = random_pick(size);
    for (size_t i = 0; i < length; i++)
        text[i] = alphabet[random_pick(strlen(alphabet))];
    text[length] = '\0';
}
