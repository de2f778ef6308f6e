/* Requests to the Docker Engine API. Any thread may make them; idle connections are reused. */
#pragma once

#include "provider/engine/docker/endpoint.h"
#include "provider/engine/docker/json.h"
#include "provider/engine/engine.h"

#define HTTP_TIME_LIMIT MINUTE
#define REMOVE_TIME_LIMIT (10 * MINUTE) /* deleting a large tree takes long */

struct http;

/* Takes over `endpoint`, checks that an engine answers there, and agrees on an API version. */
int http_open(struct endpoint *endpoint, struct http **http, struct cause *why);
void http_free(struct http *http);

const struct endpoint *http_endpoint(const struct http *http);

/* What goes before every path, such as "/v1.41". */
const char *http_prefix(const struct http *http);

bool http_is_podman(const struct http *http);

/* Follows a successful reply that is a series of JSON objects. An error ends the request. */
struct listener {
    int (*opened)(struct listener *listener, struct cause *why); /* may be NULL */
    int (*heard)(struct listener *listener, const cJSON *message, struct cause *why);
};

struct http_request {
    const char *method, *path;
    const cJSON *json; /* the body is this, or `tar`, or nothing */
    struct bytes tar;
    const char *header;
    msec_t time_limit; /* 0: HTTP_TIME_LIMIT. With a listener, it is a limit on silence. */
    struct listener *listener;
    const struct oversight *oversight;
};

/*
 * `reply` may be NULL, and gets NULL if the body is not JSON. A refusal puts the engine's own words
 * in `why`, and returns what http_error() makes of its status.
 */
int http_send(struct http *http, const struct http_request *request, cJSON **reply,
              struct cause *why);

/* The same for the usual request. The path is formatted; `body` may be NULL. */
int http_call(struct http *http, const char *method, const cJSON *body, cJSON **reply,
              struct cause *why, const char *format, ...) PRINTF(6, 7);

/* 0 for success. 400 is EINVAL, 401 and 403 EACCES, 404 ENOENT, 409 EBUSY, the rest EREMOTEIO. */
int http_error(long status, const char *body, struct cause *why);

/* Whether the engine answered with an error, as opposed to succeeding or not answering. */
bool http_was_refused(int error);

/* Percent-encodes one value for a path or a query. The caller frees the result. */
char *http_escape(const char *text);

/* The same for the JSON of a `filters` parameter. */
char *http_escape_json(const cJSON *json);
