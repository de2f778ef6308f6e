/*
 * Whatever runs in a workspace chooses what comes out of it. So that is gathered in an empty,
 * private directory, and each entry is then let out, or not.
 */
#pragma once

#include <stdbool.h>

/* Makes one in `dir`, and returns a path there to fill, which the caller frees. Or NULL and errno.
 */
char *quarantine_open(const char *dir);

/*
 * Moves what is at that path to `place`, or with NULL drops it, and removes the directory. Symbolic
 * links are guarded as if the copy were the workspace/ of `home`, unless that is NULL. False if it
 * had to complain of something.
 */
bool quarantine_close(const char *pen, const char *place, const char *home);
