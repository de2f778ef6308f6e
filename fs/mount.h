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

/*
 * Whether the kernel holds callers to the modes too. It would take a guarded entry for nobody's,
 * and an owner other than root could no longer do all that the workspace's user may.
 */
static inline bool kernel_checks_modes(const struct mount *mount)
{
    const struct settings *settings = mount->settings;
    return settings->allow_other && settings->trust && mount->owner == 0 && settings->uid == 0;
}

static inline struct mount *mount_of(fuse_req_t req)
{
    return fuse_req_userdata(req);
}
