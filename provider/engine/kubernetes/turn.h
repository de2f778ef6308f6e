/*
 * One mount's turn to give a name to a workspace. A claim cannot be renamed, so its own name cannot
 * make the workspace's unique. A Lease does, while the claims are searched and one is labelled.
 */
#pragma once

#include "provider/engine/kubernetes/kubernetes.h"

/* Labels a claim, or takes that back. */
struct naming {
    int (*give)(struct naming *naming, struct cause *why);
    void (*take_back)(struct naming *naming);
};

/* Has `name` given to workspace `id`, unless another has it: then -EEXIST. */
int name_exclusively(const struct kubernetes *kubernetes, const char *name, const char *id,
                     struct naming *naming, struct cause *why);
