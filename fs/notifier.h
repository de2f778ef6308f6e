/*
 * Tells the kernel to drop what it has cached. That can block behind requests that are still
 * unanswered, so each notifier has a thread, which lives while there is work. Orders are carried
 * out in turn.
 */
#pragma once

#include "fs/mount.h"

struct notifier;

/* No entry has this name. Dropping it merely waits for the lookups and listings of a directory. */
#define NO_ENTRY "/"

struct notifier *notifier_new(struct mount *mount);

/* Does not wait: it goes once its orders are done. */
void notifier_free(struct notifier *notifier);

/* The name no longer means what it did. */
void notifier_drop_entry(struct notifier *notifier, fuse_ino_t parent, const char *name);

/* The name must be looked up again, but whoever stands in it keeps their path. */
void notifier_expire_entry(struct notifier *notifier, fuse_ino_t parent, const char *name);

/* Attributes, and with `content` also pages or the listing. `parent` is where it was looked up. */
void notifier_drop_node(struct notifier *notifier, fuse_ino_t node, fuse_ino_t parent,
                        bool content);

/* Calls `done` on the loop's thread, perhaps at once, when all earlier orders are carried out. */
void notifier_settle(struct notifier *notifier, void (*done)(void *context), void *context);

/* For unmounting: later orders are ignored, and `mount->notifying` falls to 0 as threads end. */
void notifiers_silence(struct mount *mount);
