#include "fs/control/io.h"

#include "fs/caller.h"
#include "provider/base/alloc.h"

#include <errno.h>
#include <utlist.h>

struct opened_file {
    struct ctl_open *open;
    struct control_node *node;
    unsigned references;  /* the kernel's, and one for each call */
    pid_t opener, writer; /* processes, for files that can be left midway; 0 if unknown */
    struct opened_file *prev, *next;
};

static struct opened_file *opened_file_of(const struct fuse_file_info *info)
{
    return (struct opened_file *)(uintptr_t)info->fh; // NOLINT(performance-no-int-to-ptr)
}

static void opened_file_unref(struct opened_file *opened)
{
    if (--opened->references > 0)
        return;
    ctl_release(opened->open);
    control_node_unref(opened->node);
    free(opened);
}

static void close_file(struct control *control, struct opened_file *opened)
{
    if (opened->node->opened == opened)
        opened->node->opened = NULL;
    DL_DELETE(control->opened, opened);
    opened_file_unref(opened);
}

static void call_freed(struct control_call *call)
{
    opened_file_unref(call->context);
}

struct control_call *control_call_on(fuse_req_t req, struct control_node *node,
                                     struct opened_file *opened,
                                     void (*answer)(struct control_call *call, struct bytes data))
{
    struct control_call *call = control_call_new(req, node, answer);
    if (opened) {
        opened->references++;
        call->request.open = opened->open;
        call->context = opened;
        call->freed = call_freed;
    }
    return call;
}

static bool hears_closes(const struct opened_file *opened)
{
    return opened->open->writable && opened->open->file->is_midway;
}

bool control_has_rival(const struct control *control, const struct control_node *node, uint64_t ino)
{
    if (!node->opened || !hears_closes(node->opened))
        return false;
    const struct opened_file *other;
    DL_FOREACH(control->opened, other)
        if (other->node != node && other->node->shown_ino == ino && hears_closes(other))
            return true;
    return false;
}

void control_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
    struct control *control = mount_of(req)->control;
    struct control_node *node = control_node(req, id);
    bool writable = (info->flags & O_ACCMODE) != O_RDONLY;
    if (writable && !control_may_write(req, node))
        return;
    if (writable && !ctl_is_writable(node->file)) {
        control_refuse(req, node, -EACCES, "%s can only be read", node->file->name);
        return;
    }

    struct opened_file *opened = NEW(struct opened_file);
    opened->open = ctl_open(node->file, &node->place, writable);
    opened->node = control_node_ref(node);
    opened->references = 1;
    if (hears_closes(opened))
        opened->opener = caller_process(fuse_req_ctx(req)->pid);
    DL_APPEND(control->opened, opened);
    node->opened = opened;

    info->fh = (uintptr_t)opened;
    info->direct_io = true;
    info->noflush = !hears_closes(opened);
    if (fuse_reply_open(req, info) < 0)
        close_file(control, opened);
}

static void answer_read(struct control_call *call, struct bytes data)
{
    fuse_reply_buf(call->req, data.data, data.size);
}

void control_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
                  struct fuse_file_info *info)
{
    struct control_node *node = control_node(req, id);

    /*
     * Many kernels serve sendfile() and splice() from the page cache even with direct I/O. Such a
     * read has no owner. A shell's output has no offsets to cache by, and at EINVAL tools read().
     */
    if (!info->lock_owner && opened_file_of(info)->open->writable && node->file->write) {
        fuse_reply_err(req, EINVAL);
        return;
    }
    struct control_call *call = control_call_on(req, node, opened_file_of(info), answer_read);
    call->request.offset = (uint64_t)offset;
    call->request.size = size;
    call->interrupt.any_signal = node->file->reads_yield;

    /* Whoever learns from these how far a command has come will look at its files next. */
    if (node->file->read)
        call->settling = SETTLE_FILES;
    ctl_read(&call->request);
}

static bool is_midway(const struct opened_file *opened)
{
    const struct ctl_file *file = opened->open->file;
    return file->is_midway && file->is_midway(opened->open);
}

static void answer_write(struct control_call *call, UNUSED struct bytes data)
{
    struct opened_file *opened = call->context;
    if (is_midway(opened))
        opened->writer = caller_process(fuse_req_ctx(call->req)->pid);
    fuse_reply_write(call->req, call->size);
}

void control_write(fuse_req_t req, fuse_ino_t id, const char *data, size_t size, off_t offset,
                   struct fuse_file_info *info)
{
    struct control_node *node = control_node(req, id);
    struct control_call *call = control_call_on(req, node, opened_file_of(info), answer_write);
    call->request.offset = (uint64_t)offset;
    call->size = size;
    call->settling = SETTLE_FILES;
    if (node->file->store)
        call->settling |= SETTLE_NAMES;
    ctl_write(&call->request, (struct bytes){data, size});
}

/* Only SEEK_DATA and SEEK_HOLE get here, and this is how copying tools hear "just read it". */
void control_lseek(fuse_req_t req, UNUSED fuse_ino_t id, UNUSED off_t offset, UNUSED int whence,
                   UNUSED struct fuse_file_info *info)
{
    fuse_reply_err(req, EINVAL);
}

/*
 * Shells close a duplicate before and after each write, and children close theirs as they exit, so
 * most closes say nothing about the text.
 */
static bool close_matters(const struct opened_file *opened, pid_t thread, enum ctl_closing *closing)
{
    pid_t process = is_midway(opened) ? caller_process(thread) : 0;
    if (!process || (process != opened->writer && process != opened->opener))
        return false;
    if (caller_was_killed(thread)) {
        *closing = process == opened->writer ? CTL_WRITER_KILLED : CTL_OPENER_KILLED;
        return true;
    }
    *closing = CTL_WRITER_DONE;
    return process == opened->opener && !caller_holds(thread, opened->node->shown_ino);
}

void control_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
    struct control_node *node = control_node(req, id);
    struct opened_file *opened = opened_file_of(info);
    enum ctl_closing closing;
    if (!close_matters(opened, fuse_req_ctx(req)->pid, &closing)) {
        fuse_reply_err(req, 0);
        return;
    }
    struct control_call *call = control_call_on(req, node, opened, control_answer_done);
    call->settling = SETTLE_FILES;
    node->file->closing(&call->request, closing);
}

void control_fsync(fuse_req_t req, UNUSED fuse_ino_t id, UNUSED int data_only,
                   UNUSED struct fuse_file_info *info)
{
    fuse_reply_err(req, 0);
}

void control_release(fuse_req_t req, UNUSED fuse_ino_t id, struct fuse_file_info *info)
{
    close_file(mount_of(req)->control, opened_file_of(info));
    fuse_reply_err(req, 0);
}

static void ignore_end(UNUSED struct ctl_request *request, UNUSED int error,
                       UNUSED struct bytes data)
{
}

void control_io_stop(struct control *control)
{
    while (control->opened) {
        struct opened_file *opened = control->opened;
        struct ctl_request request = {.end = ignore_end, .open = opened->open};
        if (hears_closes(opened))
            opened->open->file->closing(&request, CTL_OPENER_KILLED);
        close_file(control, opened);
    }
}
