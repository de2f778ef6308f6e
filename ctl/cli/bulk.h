/* Copies a tree as one tar stream, since through the mount each file waits for the container. */
#pragma once

#include "ctl/cli/target.h"

/*
 * Each copies what is in the directory `from` to the directory `to`. Both are real paths, one of
 * them in the target's workspace/. It returns an exit code, having said what went wrong, or a
 * negative errno.
 */
int bulk_in(const struct target *target, const char *from, const char *to, struct cause *why);
int bulk_out(const struct target *target, const char *from, const char *to, struct cause *why);
