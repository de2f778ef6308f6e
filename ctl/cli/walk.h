/* Walking a tree on the host, beside its copy. */
#pragma once

#include "provider/base/alloc.h"

#include <errno.h>
#include <fts.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

/* What becomes of an entry, kept in its fts_number. */
enum fate {
    FATE_DROPPED,
    FATE_MADE,
    FATE_MERGED,
};

DEFINE_CLEANUP(FTS, fts_close)
#define autowalk CLEANUP(fts_closep)

/* It follows no link. NULL and errno on failure. */
static inline FTS *walk_open(const char *root, int flags)
{
    return fts_open((char *[]){(char *)root, NULL}, FTS_PHYSICAL | flags, NULL);
}

/* Why the walk could not look at or into the entry, as a negative errno; or 0. */
static inline int walk_error(const FTSENT *entry)
{
    int info = entry->fts_info;
    return info == FTS_DNR || info == FTS_ERR || info == FTS_NS ? -entry->fts_errno : 0;
}

/* The path that an entry beneath `root` has beneath `other`. The caller frees it. */
static inline char *walk_twin(const FTSENT *entry, const char *root, const char *other)
{
    return xasprintf("%s%s", other, entry->fts_path + strlen(root));
}

/* Only its own kind may be replaced. 1 if that is there, 0 if nothing is, or a negative errno. */
static inline int find_alike(const char *place, mode_t mode)
{
    struct stat there;
    if (lstat(place, &there) < 0)
        return errno == ENOENT ? 0 : -errno;
    return (there.st_mode ^ mode) & S_IFMT ? -EEXIST : 1;
}

/* What a symbolic link says, which the caller frees. NULL and errno on failure. */
static inline char *link_text(const char *path)
{
    char text[PATH_MAX];
    ssize_t size = readlink(path, text, sizeof text);
    return size < 0 ? NULL : xmemdup(text, (size_t)size);
}
