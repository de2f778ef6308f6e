/* Opening, reading, writing and closing control files. */
#pragma once

#include "fs/control/call.h"

/* control_call_new(), for a request on a file that is open; or not, if `opened` is NULL. */
struct control_call *control_call_on(fuse_req_t req, struct control_node *node,
                                     struct opened_file *opened,
                                     void (*answer)(struct control_call *call, struct bytes data));

/* Whether the node is open for text that can be left midway, and so is another that shows `ino`. */
bool control_has_rival(const struct control *control, const struct control_node *node,
                       uint64_t ino);

void control_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info);
void control_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
                  struct fuse_file_info *info);
void control_write(fuse_req_t req, fuse_ino_t id, const char *data, size_t size, off_t offset,
                   struct fuse_file_info *info);
void control_lseek(fuse_req_t req, fuse_ino_t id, off_t offset, int whence,
                   struct fuse_file_info *info);
void control_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info);
void control_fsync(fuse_req_t req, fuse_ino_t id, int data_only, struct fuse_file_info *info);
void control_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info);

/* Releases every open file. None of them runs text that it still holds. */
void control_io_stop(struct control *control);
