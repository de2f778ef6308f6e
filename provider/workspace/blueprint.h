/* Between a workspace's settings and the blueprint in which the engine keeps them. */
#pragma once

#include "provider/workspace/settings.h"

/* Fills a zeroed blueprint, with a new id and this process as its creator. */
void blueprint_from_settings(struct blueprint *blueprint, const struct settings *settings,
                             msec_t now);

/* Turns a copy of the mount's settings into the workspace's. */
void blueprint_to_settings(const struct blueprint *blueprint, struct settings *settings);

/*
 * Whether some other process may still be creating the workspace. That is known for one on this
 * machine, and assumed for CREATION_LIMIT of one elsewhere.
 */
bool blueprint_has_creator(const struct blueprint *blueprint);
