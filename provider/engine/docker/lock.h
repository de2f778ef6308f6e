/*
 * Makes mounts take turns at changing one workspace: the engine has no compare-and-swap for a
 * container's name, and no way to keep a workspace to one container.
 */
#pragma once

#include "provider/engine/docker/docker.h"

/* Zero is a lock that is not held. */
struct lock {
    const struct docker *docker;
    struct name name;
    char holder[17];
};

/* Waits its turn. Takes nothing for a workspace that is not ready, which only its maker changes. */
int lock_take(const struct docker *docker, const struct record *record, struct lock *lock,
              struct cause *why);

void lock_release(struct lock *lock);
#define autounlock CLEANUP(lock_release)
