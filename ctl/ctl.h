/*
 * The control files. Each is a `struct ctl_file` in a source file of its own, and a row of the one
 * table in table.c. Everything here runs on the loop's thread.
 */
#pragma once

#include "provider/workspace/fleet.h"

/* Which directory a control file is in. Members that do not apply are NULL. */
struct ctl_place {
    struct fleet *fleet;
    struct workspace *workspace;
    const char *job;
};

/* One system call on a control file. The file ends it exactly once, now or later. */
struct ctl_request {
    /* `error` is 0 or a negative errno whose cause has been logged; `data` is for reads. */
    void (*end)(struct ctl_request *request, int error, struct bytes data);

    /* A file that waits sets this. It runs once at most, if the caller is interrupted for good. */
    void (*interrupted)(struct ctl_request *request);

    /* Room for the file's own use. */
    struct waiter waiter;
    void *state;
};

/* Prepares and returns the request's waiter, so that it ends the request and hears interrupts. */
struct waiter *ctl_waiter(struct ctl_request *request);

/* Logs the cause under the place's workspace, and ends the request with `error`. */
void ctl_refuse(const struct ctl_place *place, struct ctl_request *request, int error,
                const struct cause *why);

/* Ends the request with no data. */
void ctl_end(struct ctl_request *request, int error);

/* Files that hold whole values have `show`, `store` or both. */
struct ctl_file {
    const char *name;

    /* Appends the content. It never waits, and never wakes the workspace. */
    void (*show)(const struct ctl_place *place, struct buf *out);

    /* Takes one write as it came, in a string that it may alter until it returns. */
    void (*store)(const struct ctl_place *place, char *text, struct ctl_request *request);
};

extern const struct ctl_file ctl_control_file; /* .ctl */
extern const struct ctl_file ctl_log_file;     /* .log */
extern const struct ctl_file ctl_status_file;
extern const struct ctl_file ctl_expires_file;
extern const struct ctl_file ctl_sleep_after_file;
extern const struct ctl_file ctl_env_file;
extern const struct ctl_file ctl_info_file;
