/* The files that the host holds open. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The handle's descriptor, which stays the table's; or -EBADF. */
int handle_fd(uint64_t handle);

/* Whether it is the watch of a file that is open. */
bool handles_use_watch(uint32_t watch);
