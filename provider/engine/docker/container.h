/* One container, by its name or the engine's id for it. An empty id is a container that is absent.
 */
#pragma once

#include "provider/engine/docker/docker.h"

/* From the API's word for it. */
enum container_state container_state_of(const char *word);

/* `reply` is as for http_send(). -EEXIST if the name is taken. */
int container_create(const struct docker *docker, const char *name, const cJSON *body,
                     cJSON **reply, struct cause *why);

/* The API's description, for the caller to free; or -ENOENT. Unlike the list, it never lags. */
int container_inspect(const struct docker *docker, const char *container, cJSON **details,
                      struct cause *why);

/* Only its state. One that does not exist is no error. */
int container_look(const struct docker *docker, const char *container, enum container_state *state,
                   struct cause *why);

/*
 * Engines do not agree on how to refuse, and a 404 may be about the network. So the state is what
 * explains a request's `error`. False if that was no refusal, or the state is not to be had.
 */
bool state_behind(const struct docker *docker, const char *container, int error,
                  enum container_state *state);

/* As the engine's `start` and `stop`. */
int container_start(const struct docker *docker, const char *container, struct cause *why);
int container_stop(const struct docker *docker, const char *container, struct cause *why);

/* Kills and removes it, with the anonymous volumes that its image asked for. It may be gone. */
int container_remove(const struct docker *docker, const char *container, struct cause *why);
