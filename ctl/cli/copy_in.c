#include "ctl/cli/command.h"
#include "ctl/cli/copy.h"
#include "ctl/cli/host.h"
#include "ctl/cli/pipeline.h"
#include "ctl/cli/walk.h"
#include "provider/base/path.h"
#include "provider/base/words.h"

/* Paths beneath the source, as "./a/b", each ended by a NUL. */
struct inventory {
    struct buf entries;
    struct buf links; /* that were copied out of the mount, which alone can turn them back */
    bool is_partial;
};

static void inventory_clear(struct inventory *inventory)
{
    buf_free(&inventory->entries);
    buf_free(&inventory->links);
}

/* tar would destroy what is in the way, or write through it. */
static int decide_fate(FTSENT *entry, const struct copy *copy)
{
    int found = entry->fts_level == FTS_ROOTLEVEL && copy->replaces;
    if (entry->fts_parent->fts_number == FATE_MERGED) {
        autofree char *place = walk_twin(entry, copy->source, copy->place);
        found = find_alike(place, entry->fts_statp->st_mode);
        if (found < 0)
            complain_of("replace", place, found);
    }
    entry->fts_number = found < 0 ? FATE_DROPPED : found ? FATE_MERGED : FATE_MADE;
    return found;
}

/*
 * A directory that is there already keeps its mode. busybox's tar gives a new one its mode at once,
 * so one that would lock its entries out is listed after them.
 */
static bool is_listed(const FTSENT *entry)
{
    mode_t mode = entry->fts_statp->st_mode;
    if (!S_ISDIR(mode))
        return entry->fts_number != FATE_DROPPED;
    return entry->fts_number == FATE_MADE && entry->fts_level != FTS_ROOTLEVEL &&
           entry->fts_info == ((mode & S_IRWXU) == S_IRWXU ? FTS_D : FTS_DP);
}

static void note_entry(struct inventory *inventory, const FTSENT *entry, const struct copy *copy)
{
    autofree char *name = walk_twin(entry, copy->source, ".");
    autofree char *text = entry->fts_info == FTS_SL ? link_text(entry->fts_path) : NULL;
    words_add(&inventory->entries, name);
    if (text && path_beneath(text, copy->target->mount))
        words_add(&inventory->links, name);
}

static int take_stock(struct inventory *inventory, const struct copy *copy)
{
    autowalk FTS *walk = walk_open(copy->source, FTS_NOCHDIR);
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        int error = walk_error(entry);
        if (error < 0)
            complain_of("read", entry->fts_path, error);
        else if (entry->fts_info != FTS_DP)
            error = decide_fate(entry, copy);

        if (error < 0) {
            inventory->is_partial = true;
            fts_set(walk, entry, FTS_SKIP);
        } else if (is_listed(entry)) {
            note_entry(inventory, entry, copy);
        }
    }
    return -errno;
}

static void turn_links_back(struct inventory *inventory, const struct copy *copy)
{
    for (const char *name = NULL; (name = words_next(buf_bytes(&inventory->links), name));) {
        autofree char *source = xasprintf("%s/%s", copy->source, name);
        autofree char *place = xasprintf("%s/%s", copy->place, name);
        autofree char *text = link_text(source);
        if (!text || unlink(place) < 0 || symlink(text, place) < 0) {
            complain_of("restore the link", place, -errno);
            inventory->is_partial = true;
        }
    }
}

/* A new directory that stayed empty is removed, or a second try would copy into it. */
static int stream(const struct copy *copy, int names, struct cause *why)
{
    if (!copy->replaces && mkdir(copy->place, S_IRWXU) < 0)
        return fail(why, -errno, "cannot make %s: %s", copy->place, strerror(errno));
    pipeline_catch_signals();
    int error = pipeline_tar(copy->target,
                             TAR_HERE(copy->source, "-cf-", "--no-recursion", "--null", "-T-"),
                             names, TAR_INSIDE(copy->place, "-xof", "-"), why);
    if (error < 0 && !copy->replaces)
        rmdir(copy->place);
    pipeline_yield_to_signal();
    return error;
}

int copy_in(const struct copy *copy, struct cause *why)
{
    CLEANUP(inventory_clear) struct inventory inventory = {0};
    int error = take_stock(&inventory, copy);
    autoclose int names = error < 0 ? error : host_input(buf_bytes(&inventory.entries));
    if (names < 0)
        return fail(why, names, "cannot list it: %s", strerror(-names));

    error = stream(copy, names, why);
    if (error == 0)
        turn_links_back(&inventory, copy);
    if (!copy->replaces && chmod(copy->place, copy->mode & ALLPERMS) < 0 && error == 0)
        error = fail(why, -errno, "cannot set the mode of %s: %s", copy->place, strerror(errno));
    return error < 0 ? error : inventory.is_partial ? EXIT_FAILURE : EXIT_SUCCESS;
}
