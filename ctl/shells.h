/* What the host knows of one workspace's shells, taken together. */
#pragma once

#include "ctl/ctl.h"

enum {
    SHELLS_MAX = 256, /* opens of `exec` that have a shell, in one workspace */
};

struct shells {
    struct workspace *workspace;
    unsigned count;

    /* As last seen, to show while the container is stopped. */
    struct ctl_stat output;
    uint64_t state;

    /* Private. */
    unsigned references;
    struct closing *closings; /* oldest first */
    uint64_t last_serial;
    struct ctl_request *waiting;
    uv_timer_t timer;
};

struct shells *shells_new(uv_loop_t *loop, struct workspace *workspace);
struct shells *shells_ref(struct shells *shells);
void shells_unref(struct shells *shells);

/* Brackets the time from the last close of an `exec` to the exit of its shell. */
struct closing *shells_begin_closing(struct shells *shells);
void shells_end_closing(struct closing *closing);

/*
 * Nobody waits for a file's last close, yet `echo true > exec; cat exit` must show the code. This
 * calls `resume` once the shells closed so far have exited, or have had a second to. Requests on
 * files outside a workspace's own directory need not wait. An interrupt frees `request->state`.
 */
void shells_settle(struct ctl_request *request, void (*resume)(struct ctl_request *request));
