/* Joins this process's standard streams, terminal and signals to a command in a workspace. */
#pragma once

#include "ctl/cli/target.h"

struct launch {
    const char *dir; /* beneath /workspace */
    struct bytes args, env;
    bool terminal;
};

/*
 * Runs the command, and returns its exit code or a negative errno. It leaves threads behind, so it
 * is called once, and the process exits soon after.
 */
int attach_run(const struct target *target, const struct launch *launch, struct cause *why);
