/* Programs on the host. */
#pragma once

#include "provider/base/buf.h"

/*
 * Runs a program from PATH and returns its exit code, or a negative errno. What it prints on
 * descriptor `heard` is appended to `out`, and its other output is dropped.
 */
int host_run(const char *const *argv, const char *input, int heard, struct buf *out);
