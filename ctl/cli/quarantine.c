#include "ctl/cli/quarantine.h"

#include "ctl/cli/command.h"
#include "ctl/cli/walk.h"
#include "provider/base/symlink.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>

/* An archive sets the mode of the directory that it is unpacked in, hence one more around it. */
char *quarantine_open(const char *dir)
{
    autofree char *fence = xasprintf("%s/.sbxctl-XXXXXX", dir);
    return mkdtemp(fence) ? xasprintf("%s/copy", fence) : NULL;
}

static int guard_link(const FTSENT *entry, const char *home)
{
    autofree char *text = link_text(entry->fts_accpath);
    if (!text)
        return -errno;
    autobuf struct buf shown = {0};
    if (entry->fts_level == FTS_ROOTLEVEL)
        symlink_alone_to_host(&shown, text, home);
    else
        symlink_to_host(&shown, text, (uint32_t)entry->fts_level - 1, home);
    bool failed =
        unlink(entry->fts_accpath) < 0 || symlink(buf_text(&shown), entry->fts_accpath) < 0;
    return failed ? -errno : 0;
}

/* An entry of a new directory stays in it, and moves with it. */
static bool moves_itself(const FTSENT *entry)
{
    return entry->fts_level == FTS_ROOTLEVEL || entry->fts_parent->fts_number == FATE_MERGED;
}

/* Never into another file system, which might be an sbxfs mount. */
static int enter_directory(FTSENT *entry, const char *place, bool exists)
{
    struct stat there;
    if (exists && (lstat(place, &there) < 0 || there.st_dev != entry->fts_statp->st_dev))
        return -EXDEV;
    entry->fts_number = exists ? FATE_MERGED : FATE_MADE;
    return 0;
}

/* It was opened up for the walk, and has to be writable to move. */
static int leave_directory(const FTSENT *entry, const char *place)
{
    if (entry->fts_number != FATE_MADE)
        return 0;
    if (moves_itself(entry) && rename(entry->fts_accpath, place) < 0)
        return -errno;
    const char *path = moves_itself(entry) ? place : entry->fts_accpath;
    const struct stat *status = entry->fts_statp;
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    bool failed =
        chmod(path, status->st_mode & ALLPERMS) < 0 || utimensat(AT_FDCWD, path, times, 0) < 0;
    return failed ? -errno : 0;
}

static int place_file(const FTSENT *entry, const char *place, const char *home)
{
    mode_t mode = entry->fts_statp->st_mode;
    if (S_ISCHR(mode) || S_ISBLK(mode))
        return -EPERM;
    int error = S_ISLNK(mode) && home ? guard_link(entry, home) : 0;
    if (error == 0 && moves_itself(entry) && rename(entry->fts_accpath, place) < 0)
        error = -errno;
    return error;
}

static int let_out(FTSENT *entry, const char *place, const char *home)
{
    if (walk_error(entry) < 0)
        return walk_error(entry);
    if (entry->fts_info == FTS_DP)
        return leave_directory(entry, place);
    int found = moves_itself(entry) ? find_alike(place, entry->fts_statp->st_mode) : 0;
    if (found < 0)
        return found;
    return entry->fts_info == FTS_D ? enter_directory(entry, place, found)
                                    : place_file(entry, place, home);
}

/* What could not be looked at has not been guarded, so nothing around it may move. */
static void drop_new_ancestors(FTSENT *entry)
{
    while ((entry = entry->fts_parent)->fts_number == FATE_MADE)
        entry->fts_number = FATE_DROPPED;
}

static void open_up(const FTSENT *entry)
{
    if (entry->fts_info == FTS_D && (~entry->fts_statp->st_mode & S_IRWXU))
        chmod(entry->fts_accpath, S_IRWXU);
}

static bool let_all_out(const char *pen, const char *top, const char *home)
{
    autowalk FTS *walk = walk_open(pen, 0);
    bool is_whole = true;
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        if (entry->fts_level != FTS_ROOTLEVEL && entry->fts_parent->fts_number == FATE_DROPPED)
            continue;
        open_up(entry);
        autofree char *place = walk_twin(entry, pen, top);
        int error = let_out(entry, place, home);
        if (error == 0)
            continue;
        complain_of(error == -EEXIST ? "replace" : "make", place, error);
        is_whole = false;
        if (!moves_itself(entry) && unlink(entry->fts_accpath) < 0)
            drop_new_ancestors(entry);
    }
    int error = -errno;
    if (error < 0)
        complain_of("read", pen, error);
    return is_whole && error == 0;
}

static int remove_all(const char *path)
{
    autowalk FTS *walk = walk_open(path, 0);
    for (const FTSENT *entry; walk && (entry = fts_read(walk));) {
        open_up(entry);
        if (entry->fts_info != FTS_D && remove(entry->fts_accpath) < 0)
            return -errno;
    }
    return -errno;
}

bool quarantine_close(const char *pen, const char *place, const char *home)
{
    bool is_whole = !place || let_all_out(pen, place, home);
    autofree char *path = xstrdup(pen);
    const char *fence = dirname(path);
    int error = remove_all(fence);
    if (error < 0)
        complain_of("remove", fence, error);
    return is_whole && error == 0;
}
