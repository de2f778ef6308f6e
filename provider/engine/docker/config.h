/* The docker CLI's configuration: config.json and contexts. */
#pragma once

#include "provider/base/cause.h"
#include "provider/engine/docker/json.h"

/* The caller frees each of these. */

/* $DOCKER_CONFIG or ~/.docker, as an absolute path. */
char *config_directory(void);

/* `path` as it will still be found after a change of working directory. */
char *absolute_path(const char *path);

/* Reads the JSON object in `directory`/`name`. A missing or empty file gives NULL and no error. */
int config_read(const char *directory, const char *name, cJSON **json, struct cause *why);

/* Finds a context's "docker" endpoint, and the directory that would hold its TLS files. */
int config_context(const char *directory, const char *name, cJSON **endpoint, char **tls_directory,
                   struct cause *why);
