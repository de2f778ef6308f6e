/*
 * The two directions of sbxctl cp. A directory travels as one tar stream, since through the mount
 * each of its files would wait for the container.
 */
#pragma once

#include "ctl/cli/target.h"

#include <sys/stat.h>

/* Both paths are absolute, and only their last components may be links. */
struct copy {
    const struct target *target; /* the workspace that one of them is in */
    const char *source, *place;
    mode_t mode;   /* the source's */
    bool replaces; /* `place` exists, and is of the same kind */
};

/* Each returns an exit code, having said what went wrong, or a negative errno. */
int copy_in(const struct copy *copy, struct cause *why);
int copy_out(const struct copy *copy, struct cause *why);
