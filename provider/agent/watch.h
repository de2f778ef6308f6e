/* inotify watches on what the host has been told about. Their events go to the host as they are. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Without an inotify instance nothing is watched, and the host then caches nothing. */
void watch_start(void);

/*
 * Watches are shared by all of a user's containers. A file's own adds little to its directory's:
 * it also hears of links made elsewhere. So only the first few thousand files get one.
 */
bool watch_is_plentiful(void);

/* Watches `name` in the directory `fd`, or with NULL `fd` itself. Returns 0 if it cannot. */
uint32_t watch_add(int fd, const char *name);

/* Sends what has happened so far, as having happened during request `id`, or 0. */
void watch_report(uint64_t id);
