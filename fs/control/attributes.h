/* What control nodes look like: inode numbers, modes, sizes and times. */
#pragma once

#include "fs/control/nodes.h"

/* The same at every lookup. `file` is for CONTROL_FILE. */
uint64_t control_ino(enum control_kind kind, const struct ctl_place *place,
                     const struct ctl_file *file);

/* Answers a lookup or a mkdir. */
void control_reply_entry(fuse_req_t req, struct control_node *node);

void control_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info);
void control_setattr(fuse_req_t req, fuse_ino_t id, struct stat *wanted, int which,
                     struct fuse_file_info *info);
void control_access(fuse_req_t req, fuse_ino_t id, int mask);
void control_statfs(fuse_req_t req, fuse_ino_t id);
