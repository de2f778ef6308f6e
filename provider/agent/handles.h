/* The files that the host holds open. */
#pragma once

#include <stdint.h>

/* The handle's descriptor, which stays the table's; or -EBADF. */
int handle_fd(uint64_t handle);
