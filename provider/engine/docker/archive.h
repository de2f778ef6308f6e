/* The tar archives that the engine unpacks for us. */
#pragma once

#include "provider/base/buf.h"

struct archive_entry {
    const char *name; /* under 100 bytes; a directory's ends with a slash */
    unsigned mode;
    uint32_t uid, gid;
    struct bytes content;
};

/* Appends a whole archive that has this one entry. */
void archive_write(struct buf *archive, const struct archive_entry *entry);
