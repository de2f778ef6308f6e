/*
 * Lets one thread at a time through to ask the engine something. If the engine leaves it without an
 * answer, those that queued behind it fail too, rather than each wait as long again.
 */
#pragma once

#include "provider/base/cause.h"
#include "provider/base/clock.h"

#include <pthread.h>

struct turnstile {
    pthread_mutex_t lock; /* for the rest */
    msec_t timed_out;     /* when a turn last did */
    struct cause why;
};

#define TURNSTILE_INITIALIZER             \
    {                                     \
        .lock = PTHREAD_MUTEX_INITIALIZER \
    }

/* Returns 0, and then the turn is the caller's until turnstile_leave(); or -ETIMEDOUT. */
int turnstile_enter(struct turnstile *turnstile, struct cause *why);

/* Takes the result of the turn, and returns it. */
int turnstile_leave(struct turnstile *turnstile, int error, const struct cause *why);
