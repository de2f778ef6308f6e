/* One connection to an engine, over any kind of endpoint. One thread uses it at a time. */
#pragma once

#include "provider/engine/docker/endpoint.h"

#include <curl/curl.h>

struct link {
    CURL *curl; /* set up to reach the endpoint; it connects, and reconnects, on demand */
    const struct endpoint *endpoint;
    struct {
        int listener, door; /* what `curl` connects to in place of the engine, and the way to it */
        int errors;         /* a file that holds what ssh last said */
    } ssh;                  /* each may be -1 */
    char detail[CURL_ERROR_SIZE];
};

/* `endpoint` must outlive the link. */
struct link *link_new(const struct endpoint *endpoint);
void link_free(struct link *link);

/* Aims the next transfer at `path`, which starts with a slash. */
void link_aim(struct link *link, const char *path);

/* Connects for curl_easy_send() and curl_easy_recv(). Returns the socket, which stays the link's.
 */
int link_connect(struct link *link, struct cause *why);

/* Turns a failed transfer into its cause and cure, and an errno that is never ENOENT. */
int link_fail(const struct link *link, CURLcode code, struct cause *why);
