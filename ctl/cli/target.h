/* The mount and the workspace that a command is about, and the use of their control files. */
#pragma once

#include "provider/base/buf.h"
#include "provider/base/cause.h"
#include "provider/base/deadline.h"
#include "provider/base/json.h"

#include <stdbool.h>

struct target {
    char *mount;    /* an absolute path */
    char *name;     /* of the workspace; NULL for the mount as a whole */
    char *rest;     /* what followed the name in the path that it came from, or "" */
    msec_t started; /* log lines from this time on may explain a failure */
};

void target_clear(struct target *target);
#define autotarget CLEANUP(target_clear)

/*
 * Finds the mount: `given`, else the current directory's, else $SBXFS_MOUNT, else the user's only
 * one. Within a workspace of that mount, it also sets `name` and `rest`.
 */
int target_find_mount(struct target *target, const char *given, struct cause *why);

/* The same for a workspace, which is a name, a path or NULL. -ENOENT if it alone is missing. */
int target_find(struct target *target, const char *mount, const char *workspace, struct cause *why);

/* Returns `error`, with which a path that may be in a mount could not be followed. */
int target_miss(const char *path, int error, struct cause *why);

/* Points it at another workspace of its mount, or with NULL at none. */
void target_aim(struct target *target, const char *name);

/* The path of a file in the target's directory. The caller frees it. */
char *target_path(const struct target *target, const char *file);

/* Each returns a negative errno on failure, for target_explain(). */
int target_open(const struct target *target, const char *file, int flags);
int target_read(const struct target *target, const char *file, struct buf *out);
int target_write(const struct target *target, const char *file, const char *text);

/* Creates the workspace that it names, by a line of .ctl. `settings` are ended by NULL. */
int target_create(const struct target *target, const char *verb, char *const *settings,
                  struct cause *why);

/* The content of `info` or `.ctl`, or NULL. */
cJSON *target_read_json(const struct target *target, const char *file);

/* Returns `error`, with the cause that the mount logged; failing that, "cannot `action`". */
int target_explain(const struct target *target, int error, const char *action, struct cause *why);
