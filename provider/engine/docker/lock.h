/*
 * Makes mounts take turns at changing one workspace. The engine has no compare-and-swap for a
 * container's name, no way to keep a workspace to one container, and nothing to stop a volume being
 * made for one that is gone. And a rename that crosses a removal can make Docker fail the removal,
 * or list the container until it restarts.
 */
#pragma once

#include "provider/engine/docker/docker.h"

/* Zero is a lock that is not held. */
struct lock {
    const struct docker *docker;
    struct name name;
    char holder[17];
};

/* Waits its turn. Workspace `id` may be gone by then, so look at it afterwards. */
int lock_take(const struct docker *docker, const char *id, struct lock *lock, struct cause *why);

/* Takes it only if it is free. */
bool lock_try(const struct docker *docker, const char *id, struct lock *lock);

/* Whether the turn has taken so long that another mount has ended it. */
bool lock_is_broken(const struct lock *lock);

void lock_release(struct lock *lock);
#define autounlock CLEANUP(lock_release)
