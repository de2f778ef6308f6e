/*
 * The processes that act changes out on the mount. They hold no descriptor of /dev/fuse, so the
 * daemon's death always frees them. One is forked at the start, while the daemon is small and has
 * no threads, and it forks a worker for each workspace that needs one.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

enum act {
    ACT_CREATE,
    ACT_DELETE,
    ACT_RENAME,
    ACT_MODIFY,
    ACT_ATTRIB,
    ACT_CLOSE_WRITE,
};

/* A worker first sends its pid. Then it answers each of these with one byte, until it is closed. */
struct scene {
    enum act act;
    bool is_dir;
    dev_t device; /* the mount's */

    /* Strings, one after another: the mount point, a directory beneath it and a name in that, and
     * for a rename another directory and name. */
    char text[3 * PATH_MAX];
};

/* Returns the socket of the first process, which exits when that is closed; or a negative errno. */
int replayer_start(void);

/* Returns the socket of a new worker, or a negative errno. It does not block. */
int replayer_hire(int replayer);
