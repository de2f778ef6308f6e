/* Whole reads and writes, which block. Each returns 0 or a negative errno. */
#pragma once

#include "provider/base/buf.h"

/* Appends the rest of the file. -EFBIG once `out` holds more than `limit`. */
int read_all(int fd, size_t limit, struct buf *out);

/* Appends the whole of a file of settings, which may have 4 MiB. */
int read_file(const char *path, struct buf *out);

/* It waits even if another program has left the descriptor non-blocking. */
int write_all(int fd, struct bytes data);
