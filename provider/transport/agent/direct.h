/* A socket straight to the agent, past the engine's relay. */
#pragma once

#include "provider/engine/stream.h"

/*
 * Takes the socket `listener` from the process behind `relayed`, where that is on this machine and
 * may be traced, and accepts the connection that waits there. That gives a socket of the
 * container's network that the agent does not hold. Returns a stream on it that has taken over
 * `relayed`, or else `relayed` itself. Blocks.
 */
struct stream *direct_upgrade(struct stream *relayed, uint32_t listener);

/*
 * A stream on a Unix socket, which it takes over, as it does `relayed` if that is not NULL. A
 * descriptor that is passed over it ends it with EPROTO.
 */
struct stream *direct_stream(int fd, struct stream *relayed);
