/* --git-credentials: the user's git identity and one login, as a command's environment. */
#pragma once

#include "ctl/cli/target.h"

/* Appends the variables. The login is for `url`, or with NULL for the workspace's `repo`. */
int git_lend(const struct target *target, const char *url, struct buf *env, struct cause *why);
