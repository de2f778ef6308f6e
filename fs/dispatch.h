/* Hands each request to the part of the mount that owns its node. */
#pragma once

#include "fs/mount.h"

extern const struct fuse_lowlevel_ops dispatch_ops;
