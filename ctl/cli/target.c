#include "ctl/cli/target.h"

#include "provider/base/alloc.h"
#include "provider/base/io.h"
#include "provider/base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>

DEFINE_CLEANUP(FILE, endmntent)

/* What the mount table says about one path. */
struct survey {
    char *holder; /* the sbxfs mount that the path is in */
    char *usable; /* one that is open to this user */
    bool has_others;
};

static void survey_clear(struct survey *survey)
{
    free(survey->holder);
    free(survey->usable);
}

static void replace(char **text, const char *with)
{
    char *copy = xstrdup(with);
    free(*text);
    *text = copy;
}

/* It asks no mount anything, since somebody else's could be stuck. */
static struct survey survey_mounts(const char *path)
{
    struct survey survey = {0};
    autofree char *owner = xasprintf("user_id=%u", getuid());
    CLEANUP(endmntentp) FILE *table = setmntent("/proc/self/mounts", "re");
    for (const struct mntent *row; table && (row = getmntent(table));) {
        if (strcmp(row->mnt_type, "fuse.sbxfs") != 0)
            continue;
        if (path && path_beneath(path, row->mnt_dir))
            replace(&survey.holder, row->mnt_dir);
        if (!hasmntopt(row, owner) && !hasmntopt(row, "allow_other"))
            continue;
        survey.has_others |= survey.usable && strcmp(survey.usable, row->mnt_dir) != 0;
        replace(&survey.usable, row->mnt_dir);
    }
    return survey;
}

/* The kernel loses the name of a directory that the mount has told it to look up afresh. */
static char *current_directory(void)
{
    char *path = getcwd(NULL, 0);
    return path || !getenv("PWD") ? path : realpath(getenv("PWD"), NULL);
}

static bool is_current_directory_gone(void)
{
    autofree char *path = current_directory();
    return !path;
}

static void take_place(struct target *target, const char *path)
{
    const char *name = path + strlen(target->mount);
    if (*name++ != '/')
        return;
    size_t size = strcspn(name, "/");
    target->name = xmemdup(name, size);
    replace(&target->rest, name + size + (name[size] == '/'));
}

static void begin(struct target *target)
{
    target->rest = xstrdup("");
    target->started = clock_wall();
}

int target_miss(const char *path, int error, struct cause *why)
{
    return fail(why, error, "cannot find %s: %s%s", path, strerror(-error),
                error == -EKEYEXPIRED || error == -EIO ? "; see sbxctl logs --messages" : "");
}

static int find_path(struct target *target, const char *given, struct cause *why)
{
    autofree char *path = realpath(given, NULL);
    if (!path)
        return target_miss(given, -errno, why);
    CLEANUP(survey_clear) struct survey survey = survey_mounts(path);
    if (!survey.holder)
        return fail(why, -ENODEV, "%s is not in an sbxfs mount", given);
    target->mount = TAKE(survey.holder);
    take_place(target, path);
    return 0;
}

int target_find_mount(struct target *target, const char *given, struct cause *why)
{
    begin(target);
    autofree char *here = current_directory();
    CLEANUP(survey_clear) struct survey survey = survey_mounts(here);
    if (!given && !survey.holder)
        given = getenv("SBXFS_MOUNT");

    if (given && *given) {
        if (find_path(target, given, why) < 0)
            return -ENODEV;
        target_aim(target, NULL);
    } else if (survey.holder) {
        target->mount = TAKE(survey.holder);
    } else if (survey.usable && !survey.has_others) {
        target->mount = TAKE(survey.usable);
    } else {
        return fail(why, -ENODEV, "this directory is not in an sbxfs mount, and %s",
                    survey.usable ? "there are several; choose one with -m DIR"
                                  : "there is none; make one with: sbxfs DIR");
    }
    if (here && path_beneath(here, target->mount))
        take_place(target, here);
    return 0;
}

int target_find(struct target *target, const char *mount, const char *workspace, struct cause *why)
{
    if (!workspace && is_current_directory_gone())
        return fail(why, -EINVAL, "this directory has been removed; cd again, or use -w NAME");

    bool is_path = workspace && (strchr(workspace, '/') || *workspace == '.');
    if (is_path)
        begin(target);
    int error = is_path ? find_path(target, workspace, why) : target_find_mount(target, mount, why);
    if (error < 0)
        return error;
    if (workspace && !is_path && !(target->name && strcmp(target->name, workspace) == 0))
        target_aim(target, workspace);
    if (!target->name)
        return fail(why, -EINVAL, "%s is not in a workspace; cd into one, or name one with -w NAME",
                    workspace ? workspace : "this directory");

    autofree char *path = target_path(target, "status");
    if (access(path, F_OK) == 0)
        return 0;
    if (errno == ENOENT || errno == ENOTDIR)
        return fail(why, -ENOENT, "there is no workspace \"%s\" in %s; see sbxctl ls", target->name,
                    target->mount);
    return target_explain(target, -errno, "find it", why);
}

void target_aim(struct target *target, const char *name)
{
    replace(&target->name, name);
    replace(&target->rest, "");
}

void target_clear(struct target *target)
{
    free(target->mount);
    free(target->name);
    free(target->rest);
    *target = (struct target){0};
}

/* ---- Control files ---- */

char *target_path(const struct target *target, const char *file)
{
    return target->name ? xasprintf("%s/%s/%s", target->mount, target->name, file)
                        : xasprintf("%s/%s", target->mount, file);
}

int target_open(const struct target *target, const char *file, int flags)
{
    autofree char *path = target_path(target, file);
    int fd = open(path, flags | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int target_read(const struct target *target, const char *file, struct buf *out)
{
    autoclose int fd = target_open(target, file, O_RDONLY);
    return fd < 0 ? fd : read_all(fd, SIZE_MAX, out);
}

int target_write(const struct target *target, const char *file, const char *text)
{
    autoclose int fd = target_open(target, file, O_WRONLY);
    return fd < 0 ? fd : write_all(fd, (struct bytes){text, strlen(text)});
}

cJSON *target_read_json(const struct target *target, const char *file)
{
    autobuf struct buf text = {0};
    return target_read(target, file, &text) < 0 ? NULL : cJSON_Parse(buf_text(&text));
}

/* ---- Causes ---- */

/* The last message since the command started that begins with `subject`, without its time. */
static bool find_message(const struct target *target, const char *subject, struct cause *why)
{
    autobuf struct buf log = {0};
    target_read(&(struct target){.mount = target->mount}, ".log", &log);
    buf_text(&log);

    struct time_text since = format_time(target->started - target->started % SECOND);
    bool found = false;
    char *rest = log.data;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *space = strchr(line, ' ');
        if (!space || strcmp(line, since.text) < 0 ||
            strncmp(space + 1, subject, strlen(subject)) != 0)
            continue;
        fail(why, -EIO, "%s", space + 1);
        found = true;
    }
    return found;
}

int target_explain(const struct target *target, int error, const char *action, struct cause *why)
{
    if (error == -ENOTCONN || error == -ECONNABORTED)
        return fail(why, error, "the mount at %s has ended; mount it again with: sbxfs %s",
                    target->mount, target->mount);
    if (error == -EROFS)
        return fail(why, error, "the mount at %s is read-only; mount it without ro", target->mount);

    const char *subject = target->name ? target->name : target->mount;
    autofree char *prefix = xasprintf("%s: ", subject);
    autofree char *dir = target_path(target, "");

    /* The mount logs these once a second at most, so perhaps not for this caller. */
    autojson cJSON *info = target->name ? target_read_json(target, "info") : NULL;
    if (error == -EKEYEXPIRED)
        return fail(why, error, "%s: it has expired; revive it with: echo 1h > %sexpires", subject,
                    dir);
    if (error == -EIO && json_is(info, "status", "failed"))
        return fail(why, error, "%s: %s", subject,
                    json_text_or(info, "error", "its creation failed"));
    if (find_message(target, prefix, why))
        return error;
    if (access(dir, F_OK) < 0 && errno == ENOENT)
        return fail(why, error, "%s: it was destroyed or renamed", subject);
    return fail(why, error, "%s: cannot %s: %s", subject, action, strerror(-error));
}

int target_create(const struct target *target, const char *verb, char *const *settings,
                  struct cause *why)
{
    autobuf struct buf line = {0};
    buf_printf(&line, "%s ", verb);
    buf_quote(&line, target->name, strlen(target->name));
    for (; *settings; settings++) {
        buf_puts(&line, " ");
        buf_quote(&line, *settings, strlen(*settings));
    }
    buf_puts(&line, "\n");

    const struct target root = {.mount = target->mount, .started = target->started};
    int error = target_write(&root, ".ctl", buf_text(&line));
    if (error == 0)
        return 0;

    /* A refusal of the name or of the caller is not logged under the name. */
    autofree char *prefix = xasprintf("%s: ", target->name);
    if (error != -EROFS && (find_message(target, prefix, why) || find_message(target, "", why)))
        return error;
    return target_explain(&root, error, "create a workspace", why);
}
