/* The names in control directories: finding, making, removing and renaming them. */
#pragma once

#include "fs/mount.h"

void control_lookup(fuse_req_t req, fuse_ino_t parent, const char *name);
void control_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode);
void control_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
                    struct fuse_file_info *info);
void control_unlink(fuse_req_t req, fuse_ino_t parent, const char *name);
void control_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name);
void control_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                    const char *new_name, unsigned flags);
