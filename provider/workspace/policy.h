/*
 * What time does to a workspace: when it expires, sleeps and is collected. These functions decide
 * and never act, and the clock is their argument, so a test can pass days in no time.
 */
#pragma once

#include "provider/base/deadline.h"

#include <stdbool.h>

#define UNREACHED_LIMIT (7 * DAY)         /* how long a container with no deadline runs unvisited */
#define CREATION_LIMIT (2 * HOUR)         /* a creation that is older has been abandoned */
#define COLLECTION_INTERVAL (10 * MINUTE) /* between the collector's passes */
#define SETTLING_TIME ((msec_t)250)       /* a pause in use that is worth a cheap census */

/* One reading of both clocks. Deadlines go by `wall`, and all else by `steady`. */
struct moment {
    msec_t wall, steady;
};

static inline struct moment moment_now(void)
{
    return (struct moment){clock_wall(), clock_steady()};
}

/* Who was found in the container. */
enum census {
    CENSUS_EMPTY,
    CENSUS_WORKING, /* a process that is not sbxfs's own, or the census failed */
    CENSUS_VISITED, /* only another mount's processes */
};

/* What a mount has seen of a running container. All times are steady ones. */
struct vigil {
    msec_t used;        /* when the last call or hold ended; NEVER while there is one */
    msec_t counted;     /* when the last census began */
    enum census census; /* and what it found */
    msec_t empty_since; /* the first of the present run of empty censuses */
    msec_t renew_at;    /* when the deadline's copy is next due */
    msec_t rest_until;  /* nothing is due before this, as the last duty failed */
};

/* The container has been found running. */
void vigil_begin(struct vigil *vigil, msec_t now);
void vigil_note_census(struct vigil *vigil, enum census census, msec_t began);
void vigil_note_renewal(struct vigil *vigil, msec_t now);
void vigil_note_failure(struct vigil *vigil, msec_t now);

enum duty {
    DUTY_NONE,
    DUTY_EXPIRE,
    DUTY_RENEW,
    DUTY_CENSUS,
    DUTY_SLEEP,
};

struct terms {
    msec_t deadline, sleep_after;
    bool connected; /* so a census is cheap */
};

/* The next duty towards a running container, and how long it is until then: 0 if it is due. */
enum duty policy_next_duty(const struct vigil *vigil, struct terms terms, struct moment now,
                           msec_t *delay);

/* When the container is to stop itself, unless a mount tells it otherwise before then. */
msec_t policy_stop_time(msec_t deadline, msec_t now);

bool policy_is_collectable(msec_t deadline, msec_t grace, msec_t now);

/* The latest deadline that `max_lifetime` allows, in whole seconds. */
msec_t policy_latest_deadline(msec_t created, msec_t max_lifetime);

/* What a write to `expires` makes of the `present` deadline, or -ERANGE. */
int policy_move_deadline(struct deadline wish, msec_t present, msec_t latest, msec_t now,
                         msec_t *deadline, struct cause *why);
