/* A transaction for nftables, in netlink's encoding. Debian has no static libmnl to do this. */
#pragma once

#include "provider/base/buf.h"

enum {
    BATCH_DEPTH_MAX = 8,
};

struct batch {
    struct buf bytes;
    size_t message;               /* where the last one starts */
    size_t open[BATCH_DEPTH_MAX]; /* and each attribute that is still being filled */
    size_t depth;
};

void batch_begin(struct batch *batch);

/* Starts a message about the inet family. `type` is an NFT_MSG_, `flags` are NLM_F_. */
void batch_message(struct batch *batch, uint16_t type, uint16_t flags);

/* Attributes of that message, or of the nest that is open. */
void batch_put(struct batch *batch, uint16_t type, const void *data, size_t size);
void batch_put_text(struct batch *batch, uint16_t type, const char *text);
void batch_put_number(struct batch *batch, uint16_t type, uint32_t number);
void batch_nest(struct batch *batch, uint16_t type);
void batch_unnest(struct batch *batch);

/* Applies all of it or nothing, and frees it. Returns 0 or a negative errno. */
int batch_commit(struct batch *batch, int netlink);
