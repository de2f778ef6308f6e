/* The agent's end of a socket to a helper (child.h), which speaks the wire format too. */
#pragma once

#include "provider/agent/agent.h"

/* Its owner embeds it. It carries one request at a time. */
struct relay {
    /* `reply` is NULL if the helper has gone, with or without a request. This may close it. */
    void (*heard)(struct relay *relay, const struct reply *reply);

    /* Private. */
    struct source source;
    struct buf in, out;
};

/* Takes over the socket, also when it fails. */
int relay_open(struct relay *relay, int fd);
void relay_send(struct relay *relay, uint64_t id, const struct request *request);

/* Tells the helper that no request follows. It can still answer the last. */
void relay_hang_up(struct relay *relay);

/* It may be called again. */
void relay_close(struct relay *relay);

/* Answers in a helper's place, as a handler would, given the directory of its job. */
typedef int relay_fallback(int dir, struct reply *reply);

/*
 * Uses the socket for request `id` alone, which can be cancelled, and returns as a handler does.
 * `request` is NULL if the helper knows it. Should the helper go first, `fallback` answers, or
 * without one EIO does. It takes over both descriptors; `dir` may be -1.
 */
int relay_once(int fd, uint64_t id, const struct request *request, relay_fallback *fallback,
               int dir);
