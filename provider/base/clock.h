/* Time. Durations and instants are milliseconds everywhere but in file attributes. */
#pragma once

#include <stdint.h>
#include <time.h>

typedef int64_t msec_t;

#define SECOND ((msec_t)1000)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define NEVER INT64_MAX

static inline msec_t clock_read(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000000;
}

/* Since the Unix epoch. */
static inline msec_t clock_wall(void)
{
    return clock_read(CLOCK_REALTIME);
}

/* For time limits: never steps. */
static inline msec_t clock_steady(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* A sum that saturates at NEVER. */
static inline msec_t msec_add(msec_t time, msec_t duration)
{
    msec_t sum;
    return __builtin_add_overflow(time, duration, &sum) ? NEVER : sum;
}
