/* Descriptors and programs on the host. Each function returns a negative errno on failure. */
#pragma once

#include "provider/base/buf.h"

/* Appends the rest of the file. */
int host_read_all(int fd, struct buf *out);

/* It waits even if another program has left the descriptor non-blocking. */
int host_write_all(int fd, struct bytes data);

/*
 * Runs a program from PATH and returns its exit code. What it prints on descriptor `heard` is
 * appended to `out`, and its other output is dropped.
 */
int host_run(const char *const *argv, const char *input, int heard, struct buf *out);
