/*
 * flock and fcntl locks, all kept by the container's kernel so that they exclude both ways. A flock
 * belongs to its handle there. Each process that takes fcntl locks on a file gets a "locker": a
 * descriptor of its own, whose closing releases them.
 */
#pragma once

#include "fs/files/node.h"

/* The owner has closed one of its descriptors for the file. */
void locks_release_owner(struct node *node, uint64_t owner);

/* The kernel is done with the handle. */
void locks_release_handle(struct handle *handle);

/* The container has forgotten them all. Writes by those who held any fail from now on. */
void locks_lose(struct tree *tree);

void locks_free_all(struct node *node);
