#include "ctl/cli/quarantine.h"

#include "ctl/cli/command.h"
#include "ctl/cli/walk.h"
#include "provider/base/symlink.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

/* What has become of a directory, kept in its fts_number. */
enum fate {
    DROPPED,
    MADE,
    MERGED,
};

/* An archive sets the mode of the directory that it is unpacked in, hence two of them. */
int quarantine_open(const char *to, char **pen)
{
    autofree char *fence = xasprintf("%s/.sbxctl-XXXXXX", to);
    if (!mkdtemp(fence))
        return -errno;
    autofree char *inner = xasprintf("%s/tree", fence);
    if (mkdir(inner, S_IRWXU) < 0) {
        int error = -errno;
        rmdir(fence);
        return error;
    }
    *pen = TAKE(inner);
    return 0;
}

/* Never by way of a link, or into another file system, which might be an sbxfs mount. */
static int place_directory(FTSENT *entry, const char *place)
{
    struct stat there;
    if (mkdir(place, S_IRWXU) == 0)
        entry->fts_number = MADE;
    else if (errno != EEXIST || lstat(place, &there) < 0)
        return -errno;
    else if (!S_ISDIR(there.st_mode) || there.st_dev != entry->fts_statp->st_dev)
        return S_ISDIR(there.st_mode) ? -EXDEV : -ENOTDIR;
    else
        entry->fts_number = MERGED;
    return 0;
}

static int finish_directory(const FTSENT *entry, const char *place)
{
    const struct stat *status = entry->fts_statp;
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    bool failed = entry->fts_number == MADE && (chmod(place, status->st_mode & ALLPERMS) < 0 ||
                                                utimensat(AT_FDCWD, place, times, 0) < 0);
    return failed ? -errno : 0;
}

static int guard_link(const FTSENT *entry, const char *home)
{
    autofree char *text = link_text(entry->fts_accpath);
    if (!text)
        return -errno;
    autobuf struct buf shown = {0};
    symlink_to_host(&shown, text, (uint32_t)entry->fts_level - 1, home);
    bool failed =
        unlink(entry->fts_accpath) < 0 || symlink(buf_text(&shown), entry->fts_accpath) < 0;
    return failed ? -errno : 0;
}

static int place_file(const FTSENT *entry, const char *place, const char *home)
{
    mode_t mode = entry->fts_statp->st_mode;
    if (S_ISCHR(mode) || S_ISBLK(mode))
        return -EPERM;
    int error = S_ISLNK(mode) && home ? guard_link(entry, home) : 0;
    if (error < 0)
        return error;
    return rename(entry->fts_accpath, place) < 0 ? -errno : 0;
}

static int let_out(FTSENT *entry, const char *place, const char *home)
{
    if (walk_error(entry) < 0)
        return walk_error(entry);
    if (entry->fts_info == FTS_D)
        return place_directory(entry, place);
    if (entry->fts_info == FTS_DP)
        return finish_directory(entry, place);
    return place_file(entry, place, home);
}

static bool empty_out(const char *pen, const char *to, const char *home)
{
    autowalk FTS *walk = walk_open(pen, 0);
    bool is_whole = walk != NULL;
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_D && (~entry->fts_statp->st_mode & S_IRWXU))
            chmod(entry->fts_accpath, S_IRWXU);

        int error = 0;
        if (entry->fts_level == FTS_ROOTLEVEL) {
            entry->fts_number = to ? MERGED : DROPPED;
        } else if (entry->fts_parent->fts_number != DROPPED) {
            autofree char *place = walk_twin(entry, pen, to);
            if ((error = let_out(entry, place, home)) < 0)
                complain_of("make", place, error);
        }
        is_whole &= error == 0;
        if (entry->fts_info == FTS_DP)
            rmdir(entry->fts_accpath);
        else if (error < 0 || entry->fts_parent->fts_number == DROPPED)
            unlink(entry->fts_accpath);
    }
    return is_whole;
}

bool quarantine_close(const char *pen, const char *to, const char *home)
{
    bool is_whole = empty_out(pen, to, home);
    autofree char *path = xstrdup(pen);
    const char *fence = dirname(path);
    if (rmdir(fence) == 0)
        return is_whole;
    complain_of("remove", fence, -errno);
    return false;
}
