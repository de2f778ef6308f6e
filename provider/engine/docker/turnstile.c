#include "provider/engine/docker/turnstile.h"

#include <errno.h>

int turnstile_enter(struct turnstile *turnstile, struct cause *why)
{
    msec_t arrived = clock_steady();
    pthread_mutex_lock(&turnstile->lock);
    if (turnstile->timed_out <= arrived)
        return 0;
    *why = turnstile->why;
    pthread_mutex_unlock(&turnstile->lock);
    return -ETIMEDOUT;
}

int turnstile_leave(struct turnstile *turnstile, int error, const struct cause *why)
{
    if (error == -ETIMEDOUT) {
        turnstile->timed_out = clock_steady();
        turnstile->why = *why;
    }
    pthread_mutex_unlock(&turnstile->lock);
    return error;
}
