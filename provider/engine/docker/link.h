/* One connection to an engine, over any kind of endpoint. One thread uses it at a time. */
#pragma once

#include "provider/engine/docker/endpoint.h"

#include <curl/curl.h>

struct link {
    CURL *curl; /* set up to reach the endpoint; it connects, and reconnects, on demand */
    const struct endpoint *endpoint;
    int ssh_errors; /* a file that holds what ssh last said, or -1 */
    char detail[CURL_ERROR_SIZE];
};

/* `endpoint` must outlive the link. */
struct link *link_new(const struct endpoint *endpoint);
void link_free(struct link *link);

/* Aims the next transfer at `path`, which starts with a slash. */
void link_aim(struct link *link, const char *path);

/* Turns a failed transfer into its cause and cure, and an errno that is never ENOENT. */
int link_fail(const struct link *link, CURLcode code, struct cause *why);
