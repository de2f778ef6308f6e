/* Reading control directories. */
#pragma once

#include "fs/control/nodes.h"

void control_opendir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info);
void control_readdirplus(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
                         struct fuse_file_info *info);
void control_releasedir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info);

void control_listings_stop(struct control *control);
