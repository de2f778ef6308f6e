/*
 * A killed daemon's requests fail only once its last thread has let go of /dev/fuse. But a notifier
 * may be in the kernel, behind one of those very requests, and then both would wait for ever.
 */
#pragma once

#include <sys/types.h>

/*
 * Forks a process that aborts the mount's connection when the calling thread ends. It needs root,
 * or /sys/fs/fuse/connections to be mounted. Returns 0 or a negative errno.
 */
int watchdog_start(dev_t mount);
