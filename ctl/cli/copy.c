/* sbxctl cp: where each source goes, and by which way. */
#include "ctl/cli/bulk.h"
#include "ctl/cli/command.h"
#include "ctl/cli/host.h"
#include "provider/base/alloc.h"
#include "provider/base/layout.h"
#include "provider/base/path.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <sys/stat.h>

/* A directory that files are copied from or to. */
struct side {
    char *path;           /* its real one */
    struct target target; /* with no `mount` if it is the host's own */
};

static void side_clear(struct side *side)
{
    free(side->path);
    target_clear(&side->target);
}

#define autoside CLEANUP(side_clear)

/* Control files are not data: a file copied to `exec` would run. */
static int side_find(struct side *side, const char *dir, struct cause *why)
{
    side->path = realpath(dir, NULL);
    if (!side->path)
        return fail(why, -errno, "cannot find %s: %s", dir, strerror(errno));
    int error = target_find(&side->target, NULL, side->path, why);
    if (!side->target.mount)
        return error == -ENODEV ? 0 : error;
    if (!path_beneath(side->target.rest, "workspace"))
        return fail(why, -EINVAL, "%s is not among a workspace's files; name one as NAME:PATH",
                    side->path);
    return error;
}

static int side_find_parent(struct side *side, const char *path, struct cause *why)
{
    autofree char *copy = xstrdup(path);
    return side_find(side, dirname(copy), why);
}

/* As with scp, a colon before any slash follows a workspace's name. The caller frees `*path`. */
static int path_of(const struct invocation *call, const char *word, char **path, struct cause *why)
{
    size_t size = strcspn(word, ":/");
    if (size == 0 || word[size] != ':') {
        *path = xstrdup(word);
        return *word ? 0 : fail(why, -EINVAL, "a path is empty");
    }

    const char *given = word + size + 1;
    const char *inside = *given == '/' ? path_beneath(given, WORKSPACE_DIR) : given;
    if (!inside)
        return fail(why, -EINVAL, "%s is not beneath " WORKSPACE_DIR "; reach it with sbxctl run",
                    given);
    autofree char *name = xmemdup(word, size);
    autotarget struct target target = {0};
    int error = target_find(&target, call->mount, name, why);
    if (error < 0)
        return fail(why, error, "%s; write a file of the host as ./%s", why->text, word);
    autofree char *files = target_path(&target, "workspace");
    *path = xasprintf("%s/%s", files, inside);
    return 0;
}

/* One file costs a few round trips whichever way it goes. */
static int copy_through_mount(const char *source, const char *place, struct cause *why)
{
    const char *const argv[] = {
        "cp",  "-PRT", "--preserve=timestamps,links", "--remove-destination", "--", source,
        place, NULL};
    pid_t pid = host_start(argv, (struct streams){-1, -1, STDERR_FILENO});
    int code = pid < 0 ? pid : host_wait(pid);
    if (code < 0)
        return fail(why, code, "cannot run cp: %s", strerror(-code));
    return code == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int copy_in_bulk(const struct side *from, mode_t mode, const char *place, struct cause *why)
{
    struct stat there;
    if (mkdir(place, (mode & ACCESSPERMS) | S_IRWXU) < 0 && errno != EEXIST)
        return fail(why, -errno, "cannot make %s: %s", place, strerror(errno));
    if (lstat(place, &there) < 0 || !S_ISDIR(there.st_mode))
        return fail(why, -ENOTDIR, "%s is in the way, and is not a directory", place);

    autoside struct side to = {0};
    int error = side_find(&to, place, why);
    if (error < 0)
        return error;
    if (!from->target.mount == !to.target.mount)
        return copy_through_mount(from->path, to.path, why);
    return to.target.mount ? bulk_in(&to.target, from->path, to.path, why)
                           : bulk_out(&from->target, from->path, to.path, why);
}

/* `into` is the directory that will hold `place`, or is it. */
static int copy(const char *source, const struct side *into, const char *place, struct cause *why)
{
    struct stat status;
    if (lstat(source, &status) < 0)
        return fail(why, -errno, "cannot find %s: %s", source, strerror(errno));
    autoside struct side from = {0};
    int error = (S_ISDIR(status.st_mode) ? side_find : side_find_parent)(&from, source, why);
    if (error < 0)
        return error;
    if (!from.target.mount && !into->target.mount)
        return fail(why, -EINVAL, "neither %s nor %s is in a workspace; name one as NAME:PATH",
                    source, into->path);
    if (!S_ISDIR(status.st_mode))
        return copy_through_mount(source, place, why);
    if (strcmp(from.path, "/") == 0 || path_beneath(into->path, from.path))
        return fail(why, -EINVAL, "cannot copy %s into itself", source);
    return copy_in_bulk(&from, status.st_mode, place, why);
}

/* Where cp puts a source in a directory. The caller frees it. */
static char *place_in(const char *dir, const char *source)
{
    autofree char *copy = xstrdup(source);
    const char *name = basename(copy);
    return xasprintf("%s/%s", dir, strcmp(name, "..") == 0 ? "." : name);
}

static int copy_all(const struct invocation *call, struct cause *why)
{
    autofree char *destination = NULL;
    int error = path_of(call, call->words[call->count - 1], &destination, why);
    if (error < 0)
        return error;
    struct stat status;
    bool is_dir = stat(destination, &status) == 0 && S_ISDIR(status.st_mode);
    if (!is_dir && call->count > 2)
        return fail(why, -ENOTDIR, "%s is not a directory, which several sources need",
                    destination);
    autoside struct side into = {0};
    if ((error = (is_dir ? side_find : side_find_parent)(&into, destination, why)) < 0)
        return error;

    int code = EXIT_SUCCESS;
    for (int i = 0; i < call->count - 1; i++) {
        autofree char *source = NULL;
        int result = path_of(call, call->words[i], &source, why);
        if (result == 0) {
            autofree char *place = is_dir ? place_in(into.path, source) : xstrdup(destination);
            result = copy(source, &into, place, why);
        }
        if (result < 0)
            complain(why->text);
        if (result != EXIT_SUCCESS)
            code = EXIT_FAILURE;
    }
    return code;
}

const struct command copy_command = {
    .name = "cp",
    .summary = "copy trees in or out, faster than cp does",
    .help = "Usage: sbxctl cp [OPTION]... SOURCE... DESTINATION\n"
            "\n"
            "Copies files and directories to where `cp -r` would put them. A directory goes\n"
            "as one stream, which needs tar in the image. A path in a workspace is written\n"
            "as it is on the host, or as NAME:PATH. One failure does not stop the rest.\n"
            "\n"
            "  -r, --recursive       does nothing: directories are always copied\n" HELP_COMMON "\n"
            "Examples:\n"
            "  sbxctl cp ~/project/. demo:\n"
            "  sbxctl cp demo:build/html site\n",
    .options = "r",
    .min_words = 2,
    .max_words = INT_MAX,
    .needs = "a source and a destination",
    .perform = copy_all,
};
