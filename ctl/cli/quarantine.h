/*
 * Whatever runs in a workspace chooses the archive that comes out of it. So that is unpacked in an
 * empty, private directory, and each entry is then let out, or not.
 */
#pragma once

#include <stdbool.h>

/* Makes such a directory beneath `to`. The caller frees `*pen`. */
int quarantine_open(const char *to, char **pen);

/*
 * Moves its entries to `to`, or with NULL drops them, and removes it. Symbolic links are guarded as
 * if `to` were the workspace/ of `home`, unless that is NULL. False if it had to complain.
 */
bool quarantine_close(const char *pen, const char *to, const char *home);
