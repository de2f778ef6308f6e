/* Fetches small files in batches, once someone is evidently reading their way through a tree. */
#pragma once

#include "fs/files/node.h"

/* The file has just been opened for reading, and the kernel does not have it. */
void prefetch_after(struct node *node);
