/* The sh scripts of scripts/, and running them in a workspace's container from an action's worker.
 */
#pragma once

#include "provider/workspace/action.h"

/* Each file's head says what it takes and how it exits. */
extern const char script_waiter[], script_greet[], script_census[], script_checkout[];

enum {
    ROUTINE_ARGUMENTS_MAX = 6,
};

/* One run of a script. */
struct routine {
    const char *text;
    const char *arguments[ROUTINE_ARGUMENTS_MAX + 1]; /* ended by NULL */
    msec_t time_limit;
    struct bytes input, env; /* only a back end takes these */
    bool needs_backend;

    /* Results. */
    int status;
    struct buf output; /* both streams */
    bool connected;    /* it went through the transport, and not by an exec of its own */
};

void routine_clear(struct routine *routine);
#define autoroutine CLEANUP(routine_clear)

/* Returns 0 if the script ran to an end, whatever its status. It does not count as use. */
int routine_run(struct action *action, struct routine *routine);

/* The end of the output, as one line for a message. Valid until the routine is cleared. */
const char *routine_last_words(struct routine *routine);
