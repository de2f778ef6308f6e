/* A FUSE request while ctl/ or a workspace works on it. */
#pragma once

#include "fs/control/nodes.h"
#include "fs/interrupt.h"

/* What the kernel must have dropped from its caches before the caller hears the answer. */
enum settling {
    SETTLE_FILES = 1 << 0, /* the stale parts of the workspace's workspace/ */
    SETTLE_NAMES = 1 << 1, /* the names of workspaces that are gone */
};

struct control_call {
    struct ctl_request request;
    struct mount *mount;
    fuse_req_t req;
    struct control_node *node;

    /* For whoever makes the call. */
    unsigned settling;
    size_t size;
    void *context;
    void (*freed)(struct control_call *call);

    /* Private. */
    void (*answer)(struct control_call *call, struct bytes data);
    struct interrupt interrupt;
    bool ended;
    int error;
    struct buf data;
    struct control_call *prev, *next;
};

/*
 * Hand its `request` to something that ends it. An error goes straight to the kernel; otherwise
 * `answer` replies to `call->req`. The call holds a reference to the node, and frees itself.
 */
struct control_call *control_call_new(fuse_req_t req, struct control_node *node,
                                      void (*answer)(struct control_call *call, struct bytes data));

/*
 * For mkdir, rmdir and rename in the root. The kernel lets nobody else list it or look into it
 * meanwhile, so the call fails with ETIMEDOUT if it takes long.
 */
void control_call_limit(struct control_call *call);

/* An `answer` that says no more than "done". */
void control_answer_done(struct control_call *call, struct bytes data);

/* Fails and interrupts every call. They still end in their own time, touching only their nodes. */
void control_calls_stop(struct control *control);

/* Logs the cause under the node's workspace, and answers with `error`, a negative errno. */
void control_refuse(fuse_req_t req, const struct control_node *node, int error, const char *format,
                    ...) PRINTF(4, 5);

/* 0 if the caller may change things here, else -EROFS or -EACCES. */
int control_write_access(fuse_req_t req);

/* The same, but it refuses the request if not. */
bool control_may_write(fuse_req_t req, const struct control_node *node);
