/* What the parts of one mount share. Everything in fs/ runs on the loop's thread unless it says. */
#pragma once

#define FUSE_USE_VERSION 314

#include "provider/workspace/fleet.h"

#include <fuse_lowlevel.h>

struct mount {
    uv_loop_t *loop;
    struct fuse_session *session;
    struct fleet *fleet;
    const struct settings *settings;
    const char *path; /* absolute */
    uid_t owner;
    dev_t device;

    struct control *control; /* everything outside the workspace/ directories */
    struct tree *trees;      /* the workspace/ directories in use */

    int replayer; /* see files/replay/replayer.h */
    struct replay *replays;

    struct notifier *notifiers;
    size_t notifying; /* how many of them have a thread */
    bool silenced;
};

static inline struct mount *mount_of(fuse_req_t req)
{
    return fuse_req_userdata(req);
}
