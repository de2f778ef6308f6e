/* Starting and stopping a workspace's container. These are steps of actions, for their workers. */
#pragma once

#include "provider/workspace/action.h"

/* Gives the workspace a stopped container, pulling the image if need be. */
int power_build(struct action *action, enum pull_policy policy);

/* The same for one that has lost its container; nothing for any other. */
int power_rebuild(struct action *action);

/*
 * Gets the container running, a back end attached, /tmp restored and the deadline's copy written.
 * Users' calls go on waiting until power_admit().
 */
int power_up(struct action *action);
void power_admit(struct action *action);

/* Stops it, and so ends its processes. */
int power_down(struct action *action);

/* Writes the deadline's copy in a running container. */
int power_renew(struct action *action);

/* Shows `text` in `info` until the next report, which may be NULL. */
void report_progress(struct action *action, const char *text);
