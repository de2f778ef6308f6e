#include "fs/files/cloning.h"

#include "fs/caller.h"
#include "provider/base/alloc.h"
#include "provider/base/log.h"

#include <errno.h>
#include <sys/param.h>

enum {
    OWN_TEXT_MAX = 256 * 1024,
};

static pid_t maker_of(fuse_req_t req)
{
    const struct mount *mount = mount_of(req);
    return mount->settings->trust ? 0
                                  : caller_repository_maker(fuse_req_ctx(req)->pid, mount->path);
}

/* The mark stays, since the kernel may still know the file by that name after it has lost it. */
void cloning_note_name(const struct link *link)
{
    static const char *const names[] = {".git", "commondir", "config", "config.worktree"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        link->node->git.steers |= strcmp(link->name, names[i]) == 0;
}

static int refuse(const struct node *node)
{
    log_line(workspace_name(node->tree->workspace),
             "host git was making a repository, and was kept from a hook, link or setting that it "
             "had not written; run it inside, or mount with -o trust");
    return -EACCES;
}

int cloning_may_follow(fuse_req_t req, const struct node *node)
{
    return !node_is_dir(node) && maker_of(req) != 0 ? refuse(node) : 0;
}

int cloning_may_read(fuse_req_t req, const struct node *node)
{
    pid_t maker = node->git.steers ? maker_of(req) : 0;
    if (maker == 0)
        return 0;
    return node->git.author == maker ? CLONING_OWN_TEXT : refuse(node);
}

void cloning_read(fuse_req_t req, const struct node *node, uint64_t offset, size_t size)
{
    const struct buf *text = node->git.text;
    size_t start = MIN(offset, text->size);
    fuse_reply_buf(req, start < text->size ? text->data + start : NULL,
                   MIN(size, text->size - start));
}

/* A checkout can write any "config.lock", but it never renames one, nor writes a ".git". */
void cloning_note_open(fuse_req_t req, struct handle *handle)
{
    struct node *node = handle->node;
    const char *name = node->names ? node->names->name : "";
    bool is_gitfile = strcmp(name, ".git") == 0;
    pid_t maker = req && (is_gitfile || strcmp(name, "config.lock") == 0) ? maker_of(req) : 0;
    if (maker == 0)
        return;
    if (node->git.text)
        buf_free(node->git.text);
    else
        node->git.text = NEW(struct buf);
    node->git.author = is_gitfile ? maker : 0;
    handle->records = true;
}

void cloning_note_write(const struct handle *handle, struct bytes data)
{
    struct buf *text = handle->node->git.text;
    if (handle->records)
        buf_append(text, data.data, MIN(data.size, OWN_TEXT_MAX - text->size));
}

void cloning_note_rename(fuse_req_t req, struct node *node, const char *new_name)
{
    if (node && node->git.text && node->git.text->size < OWN_TEXT_MAX &&
        strcmp(new_name, "config") == 0)
        node->git.author = maker_of(req);
}
