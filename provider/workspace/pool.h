/*
 * Spares are workspaces whose creation has stopped just short of its last step, with the container
 * started and connected. As they are not ready, any mount collects those of one that has ended.
 */
#pragma once

#include "provider/workspace/internal.h"

/* The name that hides a workspace for as long as it is not ready. */
void pool_name_spare(struct record *record);
bool pool_is_spare(const struct record *record);

void pool_open(struct fleet *fleet);

/* Destroys the spares. */
void pool_close(struct fleet *fleet);

/* A spare that is now the caller's to finish, or NULL. It has never been used. */
struct workspace *pool_take(struct fleet *fleet);

/* Something has happened to a spare, so the pool is looked over after `delay`. */
void pool_review(struct fleet *fleet, msec_t delay);

/* In creation.c. */
void creation_start_spare(struct fleet *fleet);
