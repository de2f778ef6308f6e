/* What this process's network namespace is, and what addresses it has. */
#pragma once

#include "provider/base/buf.h"

/* Differs between any two namespaces, on any machines. The caller frees it. NULL if unknown. */
char *network_identity(void);

/* Appends a line in CIDR notation for each address that is public. Returns 0 or a negative errno.
 */
int network_addresses(struct buf *lines);
