/* Pods: what sbxfs asks for, and how they stand. */
#pragma once

#include "provider/engine/kubernetes/kubernetes.h"

#define CONTAINER_NAME "sandbox"
#define PREPARER_NAME "prepare" /* an init container */

/* ---- spec.c. The caller owns the result. ---- */

/* The pod of the workspace that has this claim. */
cJSON *pod_describe(const struct kubernetes *kubernetes, const struct record *record,
                    const cJSON *claim);

/* A small pod of the same image, with no volume, that does nothing and goes when `owner` does. */
cJSON *pod_describe_beacon(const struct kubernetes *kubernetes, const struct record *record,
                           const cJSON *owner);

/* ---- pod.c ---- */

/* These take NULL. */
bool pod_is_running(const cJSON *pod);
bool pod_has_ended(const cJSON *pod);

/* The "waiting", "running" or "terminated" member of its container's state, or NULL. */
const cJSON *pod_container_state(const cJSON *pod, const char *word);

/* Waits until `*pod` runs, replacing it as it changes. Fails with the cluster's own reason. */
int pod_await(const struct kubernetes *kubernetes, cJSON **pod, struct oversight *oversight,
              struct cause *why);

/* ---- exec.c ---- */

int pod_exec(const struct api *api, const char *pod, const char *const *argv,
             struct stream **stream, struct cause *why);
