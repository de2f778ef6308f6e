#include "ctl/cli/bulk.h"

#include "ctl/cli/command.h"
#include "ctl/cli/host.h"
#include "ctl/cli/quarantine.h"
#include "ctl/cli/walk.h"
#include "provider/base/alloc.h"
#include "provider/base/path.h"
#include "provider/base/words.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

enum {
    EXIT_NOT_FOUND = 127,
    PIPE_SIZE = 256 * 1024,
};

enum role {
    PACKER,
    UNPACKER,
    ROLE_COUNT
};

/* busybox's tar understands what is asked of the one inside. */
#define TAR_INSIDE(dir, ...) \
    ((const char *const[]){"/proc/self/exe", "run", "-w", (dir), "tar", __VA_ARGS__, NULL})
#define TAR_HERE(dir, ...) ((const char *const[]){"tar", "-C", (dir), __VA_ARGS__, NULL})

/* ---- Signals end both programs, and this one only when it has cleaned up ---- */

static volatile sig_atomic_t programs[ROLE_COUNT], caught;

static void end_programs(int number)
{
    caught = number;
    for (size_t i = 0; i < ROLE_COUNT; i++)
        if (programs[i] > 0)
            kill(programs[i], SIGKILL);
}

/* One that is ignored, as under nohup, stays so. */
static void on_signals(void (*handler)(int))
{
    static const int ending[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(ending); i++)
        if (signal(ending[i], handler) == SIG_IGN)
            signal(ending[i], SIG_IGN);
}

static void yield_to_signal(void)
{
    on_signals(SIG_DFL);
    if (caught)
        raise(caught);
}

/* ---- The two programs ---- */

struct outcome {
    int codes[ROLE_COUNT]; /* as host_wait() gives them */
};

static void start(enum role role, const char *const *argv, int in, int out)
{
    programs[role] = host_start(argv, (struct streams){in, out, STDERR_FILENO});
    if (caught)
        end_programs(caught);
}

static struct outcome stream(const char *const *packer, int input, const char *const *unpacker)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return (struct outcome){{-errno, -errno}};
    fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE);
    unsetenv("TAR_OPTIONS");
    start(PACKER, packer, input, ends[1]);
    start(UNPACKER, unpacker, ends[0], -1);
    close(ends[0]);
    close(ends[1]);

    struct outcome outcome;
    for (size_t i = 0; i < ROLE_COUNT; i++) {
        outcome.codes[i] = programs[i] < 0 ? programs[i] : host_wait(programs[i]);
        programs[i] = 0;
    }
    return outcome;
}

static int judge(struct outcome outcome, enum role inside, const struct target *target,
                 const char *from, struct cause *why)
{
    for (size_t i = 0; i < ROLE_COUNT; i++)
        if (outcome.codes[i] < 0)
            return fail(why, outcome.codes[i], "cannot run tar: %s", strerror(-outcome.codes[i]));
    if (outcome.codes[inside] == EXIT_NOT_FOUND)
        return fail(why, -ENOENT, "%s: its image has no tar; copy with cp -a", target->name);
    if (outcome.codes[PACKER] != 0 || outcome.codes[UNPACKER] != 0)
        return fail(why, -EIO, "the copy of %s is not whole", from);
    return 0;
}

/* ---- In ---- */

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

/*
 * busybox's tar gives a directory its mode at once, so one that would lock its entries out is
 * listed after them. The top one keeps the mode that it has.
 */
static bool is_listed(const FTSENT *entry)
{
    bool is_open = (entry->fts_statp->st_mode & S_IRWXU) == S_IRWXU;
    return entry->fts_level != FTS_ROOTLEVEL && entry->fts_info != (is_open ? FTS_DP : FTS_D);
}

static int take_stock(struct inventory *inventory, const char *from, const char *mount)
{
    autowalk FTS *walk = walk_open(from, FTS_NOCHDIR);
    if (!walk)
        return -errno;
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        autofree char *name = walk_twin(entry, from, ".");
        autofree char *text = entry->fts_info == FTS_SL ? link_text(entry->fts_path) : NULL;
        if (walk_error(entry) < 0) {
            complain_of("read", entry->fts_path, walk_error(entry));
            inventory->is_partial = true;
        } else if (is_listed(entry)) {
            words_add(&inventory->entries, name);
        }
        if (text && path_beneath(text, mount))
            words_add(&inventory->links, name);
    }
    return -errno;
}

static int turn_back(struct bytes links, const char *from, const char *to, struct cause *why)
{
    for (const char *name = NULL; (name = words_next(links, name));) {
        autofree char *original = xasprintf("%s/%s", from, name);
        autofree char *copy = xasprintf("%s/%s", to, name);
        autofree char *text = link_text(original);
        if (!text || unlink(copy) < 0 || symlink(text, copy) < 0)
            return fail(why, -errno, "cannot make the link %s: %s", copy, strerror(errno));
    }
    return 0;
}

int bulk_in(const struct target *target, const char *from, const char *to, struct cause *why)
{
    CLEANUP(inventory_clear) struct inventory inventory = {0};
    int error = take_stock(&inventory, from, target->mount);
    autoclose int names = error < 0 ? error : host_input(buf_bytes(&inventory.entries));
    if (names < 0)
        return fail(why, names, "cannot read %s: %s", from, strerror(-names));

    on_signals(end_programs);
    struct outcome outcome = stream(TAR_HERE(from, "-cf-", "--no-recursion", "--null", "-T-"),
                                    names, TAR_INSIDE(to, "-xof", "-"));
    yield_to_signal();
    error = judge(outcome, UNPACKER, target, from, why);
    if (error == 0)
        error = turn_back(buf_bytes(&inventory.links), from, to, why);
    return error < 0 ? error : inventory.is_partial ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* ---- Out ---- */

static int fetch(const struct target *target, const char *from, const char *to, struct cause *why)
{
    autojson cJSON *settings = target_read_json(&(struct target){.mount = target->mount}, ".ctl");
    autofree char *home = cJSON_IsTrue(json_get(settings, "trust"))
                              ? NULL
                              : xasprintf("%s/%s", target->mount, target->name);
    autofree char *pen = NULL;
    int error = quarantine_open(to, &pen);
    if (error < 0)
        return fail(why, error, "cannot write in %s: %s", to, strerror(-error));
    struct outcome outcome = stream(TAR_INSIDE(from, "-cf", "-", "."), -1,
                                    TAR_HERE(pen, "-xf-", "--no-same-owner",
                                             "--no-same-permissions", "--warning=no-timestamp"));

    /* A stream that was cut ends in half a file, which must not replace a whole one. */
    bool is_sound = outcome.codes[UNPACKER] == 0 && !caught;
    bool is_placed = quarantine_close(pen, is_sound ? to : NULL, home);
    error = judge(outcome, PACKER, target, from, why);
    return error < 0 ? error : is_placed ? EXIT_SUCCESS : EXIT_FAILURE;
}

int bulk_out(const struct target *target, const char *from, const char *to, struct cause *why)
{
    on_signals(end_programs);
    int result = fetch(target, from, to, why);
    yield_to_signal();
    return result;
}
