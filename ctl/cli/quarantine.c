#include "ctl/cli/quarantine.h"

#include "ctl/cli/command.h"
#include "ctl/cli/walk.h"
#include "provider/base/symlink.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/param.h>

/* An archive sets the mode of the directory that it is unpacked in, hence one more around it. */
char *quarantine_open(const char *dir)
{
    autofree char *fence = xasprintf("%s/.sbxctl-XXXXXX", dir);
    return mkdtemp(fence) ? xasprintf("%s/copy", fence) : NULL;
}

/* Never into another file system, which might be an sbxfs mount. */
static int place_directory(FTSENT *entry, const char *place, bool exists)
{
    struct stat there;
    if ((!exists && mkdir(place, S_IRWXU) < 0) || lstat(place, &there) < 0)
        return -errno;
    if (there.st_dev != entry->fts_statp->st_dev)
        return -EXDEV;
    entry->fts_number = exists ? FATE_MERGED : FATE_MADE;
    return 0;
}

static int finish_directory(const FTSENT *entry, const char *place)
{
    const struct stat *status = entry->fts_statp;
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    bool failed = entry->fts_number == FATE_MADE && (chmod(place, status->st_mode & ALLPERMS) < 0 ||
                                                     utimensat(AT_FDCWD, place, times, 0) < 0);
    return failed ? -errno : 0;
}

static int guard_link(const FTSENT *entry, const char *home)
{
    autofree char *text = link_text(entry->fts_accpath);
    if (!text)
        return -errno;
    autobuf struct buf shown = {0};
    symlink_to_host(&shown, text, (uint32_t)MAX(entry->fts_level - 1, 0), home);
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
    if (entry->fts_info == FTS_DP)
        return finish_directory(entry, place);
    int found = find_alike(place, entry->fts_statp->st_mode);
    if (found < 0)
        return found;
    return entry->fts_info == FTS_D ? place_directory(entry, place, found)
                                    : place_file(entry, place, home);
}

static bool empty_out(const char *pen, const char *top, const char *home)
{
    autowalk FTS *walk = walk_open(pen, 0);
    bool is_whole = walk != NULL;
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_D && (~entry->fts_statp->st_mode & S_IRWXU))
            chmod(entry->fts_accpath, S_IRWXU);

        bool is_wanted = top && (entry->fts_level == FTS_ROOTLEVEL ||
                                 entry->fts_parent->fts_number != FATE_DROPPED);
        autofree char *place = is_wanted ? walk_twin(entry, pen, top) : NULL;
        int error = place ? let_out(entry, place, home) : 0;
        if (error < 0)
            complain_of(error == -EEXIST ? "replace" : "make", place, error);
        is_whole &= error == 0;

        if (entry->fts_info == FTS_DP)
            rmdir(entry->fts_accpath);
        else if (error < 0 || !is_wanted)
            unlink(entry->fts_accpath);
    }
    return is_whole;
}

bool quarantine_close(const char *pen, const char *place, const char *home)
{
    bool is_whole = empty_out(pen, place, home);
    autofree char *path = xstrdup(pen);
    const char *fence = dirname(path);
    if (rmdir(fence) == 0)
        return is_whole;
    complain_of("remove", fence, -errno);
    return false;
}
