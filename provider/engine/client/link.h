/* One connection to an engine's server. One thread uses it at a time. */
#pragma once

#include "provider/base/buf.h"
#include "provider/base/cause.h"
#include "provider/base/clock.h"

#include <curl/curl.h>
#include <stdbool.h>

#define HTTP_TIME_LIMIT MINUTE

struct link;

/* What differs from one kind of engine to another. Any thread may call these. */
struct server_ops {
    /* Sets up the link's next transfer, to `path`, which starts with a slash. */
    void (*aim)(struct link *link, const char *path);

    /* Prepares `link->fd`, which is about to be upgraded. May be NULL. */
    void (*connected)(struct link *link);

    /* Turns a failed transfer into its cause and cure, and an errno that is never ENOENT. */
    int (*explain)(const struct link *link, CURLcode code, const char *detail, struct cause *why);

    /* 0 if `status` is success. Otherwise an errno, and the server's own words in `why`. */
    int (*judge)(long status, const char *body, struct cause *why);
};

struct server {
    const struct server_ops *ops;
    const char *address; /* for messages */
    bool tls;
};

struct link {
    CURL *curl; /* it connects, and reconnects, on demand */
    struct server *server;
    struct {
        int listener, door; /* what `curl` connects to in place of the engine, and the way to it */
        int errors;         /* a file that holds what the program last said */
    } carrier;              /* for a program such as ssh; each may be -1 */
    char detail[CURL_ERROR_SIZE];

    /* Once it is upgraded. */
    int fd;            /* to poll */
    struct buf unsent; /* TLS must be offered a blocked record again from the same address */
};

/* What a reply's head says. Zero if none has come. */
struct verdict {
    long status;
    msec_t retry_after;
};

/* `server` must outlive the link. */
struct link *link_new(struct server *server);
void link_free(struct link *link);

/* As the server's `explain`. */
int link_fail(const struct link *link, CURLcode code, struct cause *why);

/*
 * Connects, sends `request` as it is written, and takes the connection over if the reply is 101 or
 * a success. Whatever came after the reply's head is then in `input`.
 */
int link_upgrade(struct link *link, struct bytes request, struct buf *input,
                 struct verdict *verdict, struct cause *why);

/* Takes some bytes and returns how many; or -EAGAIN, and then the same bytes must come next. */
ssize_t link_send(struct link *link, const void *data, size_t size);

/* Adds to `input`. Returns how much, 0 at the end, or a negative errno. */
ssize_t link_receive(struct link *link, struct buf *input);
