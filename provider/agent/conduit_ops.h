/* The operations on conduits. See ops.h for the form of a row. */
#pragma once

/*
 * A conduit carries bytes to and from a program or a TCP connection in the container, and stores
 * none. Data moves only when the host asks, so a slow reader holds the writer back. A conduit is
 * known by `handle`, which the caller chooses; one that is not known is EBADF. Each direction may
 * have as many requests under way as the back end's `conduit_depth`, and serves them in order.
 *
 * SPAWN    handle, args (argv, each ended by a NUL), env (KEY=VALUE, likewise), at.dir (where it
 *          starts), flags (spawn_flag), offset and length (a terminal's rows and columns). The
 *          program leads a session. If it cannot be run it says so and ends with 126 or 127, as in
 *          sh. EOPNOTSUPP if the back end has no terminals.
 * DIAL     handle, mode (a port of the container's loopback). Answered once it is connected. With
 *          no handle it does nothing. Either way EOPNOTSUPP if the back end cannot dial.
 * SEND     handle, and data or flags (SEND_END: no more follows). Answered when all of it has been
 *          taken; EPIPE once none is. The end is sent once no other SEND is under way.
 * RECEIVE  handle, mode (outlet), length -> data (what there is, as soon as there is any; none at
 *          the end). Once OUTLET_EXIT has been received, a back end may end the other outlets
 *          without waiting for what was left in the background.
 * STEER    handle, mode (a signal for the program's process group; or 0 to give its terminal
 *          `offset` rows and `length` columns)
 * HANG_UP  handle. Forgets it, as the loss of the back end does. A program that still runs is ended
 *          as a shell is (process_ops.h), by HUP if it has a terminal. What is under way on the
 *          conduit fails with EINTR; it cannot be cancelled otherwise.
 */
#define CONDUIT_OPS(X)             \
    X(SPAWN, spawn, TRAIT_CHANGES) \
    X(DIAL, dial, 0)               \
    X(SEND, send, TRAIT_CHANGES)   \
    X(RECEIVE, receive, 0)         \
    X(STEER, steer, 0)             \
    X(HANG_UP, hang_up, 0)

enum spawn_flag {
    SPAWN_TERMINAL = 1 << 0, /* all three streams are a terminal, and CI is not set */
    SPAWN_MERGED = 1 << 1,   /* stderr goes with stdout */
};

enum {
    SEND_END = 1 << 0,
};

enum outlet {
    OUTLET_DATA, /* stdout, the terminal or the connection */
    OUTLET_ERRORS,
    OUTLET_EXIT, /* the exit code (128+N after signal N) in decimal, and a newline */
    OUTLET_COUNT,
};
