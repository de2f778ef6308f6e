/* A socket straight to the agent, past the engine's relay. */
#pragma once

#include "provider/engine/stream.h"

/*
 * Takes the socket `fd` from the process behind `relayed`, where that is on this machine and may be
 * traced. Returns a stream on it that has taken over `relayed`, or else `relayed` itself. Blocks.
 */
struct stream *direct_upgrade(struct stream *relayed, uint32_t fd);

/* A stream on a Unix socket, which it takes over, as it does `relayed` if that is not NULL. */
struct stream *direct_stream(int fd, struct stream *relayed);
