/* The control nodes that the kernel knows, and the state of the control tree as a whole. */
#pragma once

#include "ctl/ctl.h"
#include "fs/mount.h"

#include <uthash.h>

#define WORKSPACE_ENTRY "workspace"
#define JOBS_ENTRY "jobs"

enum control_kind {
    CONTROL_ROOT,
    CONTROL_WORKSPACE,
    CONTROL_JOBS,
    CONTROL_JOB,
    CONTROL_FILE,
};

/* A directory keeps its node for as long as the kernel does. A file gets one for each lookup. */
struct control_node {
    fuse_ino_t id;
    enum control_kind kind;
    struct ctl_place place;      /* whose references and strings it owns */
    const struct ctl_file *file; /* of CONTROL_FILE */
    struct opened_file *opened;  /* the open that this lookup was for, while it lasts */
    uint64_t shown_ino;          /* the inode number that the kernel was last told */

    /* Private. */
    uint64_t lookups;
    unsigned references;
    char *key;
    UT_hash_handle by_id, by_key;
};

struct control {
    struct control_node *by_id, *by_key;
    struct site *sites;
    fuse_ino_t last_id;
    msec_t started, changed; /* the root's times */

    struct notifier *notifier;
    struct forwards *forwards;
    struct control_call *calls;
    struct opened_file *opened;
    struct listing *listings;
};

void control_nodes_start(struct mount *mount);
void control_nodes_stop(struct control *control);

/* The node that a request names. */
struct control_node *control_find_node(struct control *control, fuse_ino_t id);

static inline struct control_node *control_node(fuse_req_t req, fuse_ino_t id)
{
    return control_find_node(mount_of(req)->control, id);
}

/* Each gives a reference, to a node that the kernel does not hold before control_reply_entry(). */
struct control_node *control_workspace_node(struct mount *mount, struct workspace *workspace);
struct control_node *control_jobs_node(struct control *control, const struct ctl_place *place);
struct control_node *control_job_node(struct control *control, const struct ctl_place *place,
                                      const char *name);
struct control_node *control_file_node(struct control *control, const struct ctl_place *place,
                                       const struct ctl_file *file);

struct control_node *control_node_ref(struct control_node *node);
void control_node_unref(struct control_node *node);
DEFINE_CLEANUP(struct control_node, control_node_unref)
#define autonode CLEANUP(control_node_unrefp)

/* The kernel has been given the node once more, or has forgotten it `count` times. */
void control_node_remember(struct control *control, struct control_node *node);
void control_node_forget(struct control *control, struct control_node *node, uint64_t count);

/* The kernel takes the directory to be dead, so the next lookup must give another node. */
void control_node_retire(struct control *control, struct control_node *node);

/* Lets go of what was kept for workspaces that are gone. */
void control_nodes_sweep(struct control *control);

/* Whether it belongs to a workspace that has been destroyed. */
bool control_node_is_gone(const struct control_node *node);
