#include "fs/files/lock.h"

#include "fs/files/handle.h"
#include "fs/files/replay/replay.h"
#include "fs/files/requests.h"
#include "fs/files/task.h"
#include "fs/files/view.h"
#include "provider/base/alloc.h"
#include "provider/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

/*
 * SQLite in WAL mode shares memory through a mapped NAME-shm, which cannot be coherent across the
 * boundary. Each of its users holds a shared lock on one byte there. So the host's locks on such a
 * file are moved out of the way, where they exclude only one another, and a guard takes the real
 * byte exclusively. Whichever side comes second is refused.
 */
#define SHARED_MEMORY_SUFFIX "-shm"
static const uint64_t SHARED_MEMORY_SHIFT = UINT64_C(1) << 40;
static const uint64_t SHARED_MEMORY_IN_USE = 128;

enum {
    LAST_WORD_MS = 500,
};

struct locker {
    uint64_t owner;
    uint64_t id;           /* in the container */
    struct handle *handle; /* through which the first lock was taken; NULL for the guard */
    struct locker *next;
};

static bool is_shared_memory(const struct node *node)
{
    const size_t suffix = strlen(SHARED_MEMORY_SUFFIX);
    const struct link *link = node->names;
    return link && link->hh.keylen > suffix &&
           strcmp(link->name + link->hh.keylen - suffix, SHARED_MEMORY_SUFFIX) == 0;
}

static void locker_close(struct node *node, struct locker *locker)
{
    LL_DELETE(node->file.lockers, locker);
    handle_close_id(node, locker->id);
    transport_release(node->tree->transport);
    free(locker);
}

static void release_matching(struct node *node, uint64_t owner, const struct handle *handle)
{
    struct locker *locker, *next;
    LL_FOREACH_SAFE(node->file.lockers, locker, next) {
        if (locker->handle && (handle ? locker->handle == handle : locker->owner == owner))
            locker_close(node, locker);
    }
    locker = node->file.lockers;
    if (locker && !locker->handle && !locker->next)
        locker_close(node, locker);
}

void locks_release_owner(struct node *node, uint64_t owner)
{
    release_matching(node, owner, NULL);
}

static void set_flocked(struct handle *handle, bool flocked)
{
    if (flocked != handle->flocked)
        (flocked ? transport_hold : transport_release)(handle->node->tree->transport);
    handle->flocked = flocked;
}

void locks_release_handle(struct handle *handle)
{
    release_matching(handle->node, 0, handle);
    set_flocked(handle, false);
}

void locks_lose(struct tree *tree)
{
    struct handle *handle;
    bool lost = false;
    DL_FOREACH(tree->handles, handle) {
        if (handle->flocked || handle->node->file.lockers) {
            handle->write.failure = -EIO;
            lost = handle->locks_lost = handle->write.failure_unseen = true;
        }
    }
    DL_FOREACH(tree->handles, handle)
        locks_release_handle(handle);
    if (lost)
        log_line(workspace_name(tree->workspace),
                 "file locks were lost with the connection; open those files again");
}

void locks_free_all(struct node *node)
{
    while (node->file.lockers) {
        autofree struct locker *locker = node->file.lockers;
        node->file.lockers = locker->next;
    }
}

static struct locker *locker_find(const struct node *node, uint64_t owner, bool guard)
{
    struct locker *locker = node->file.lockers;
    while (locker && (guard ? locker->handle != NULL : !locker->handle || locker->owner != owner))
        locker = locker->next;
    return locker;
}

/* If the container cannot open it, the requests that follow fail with EBADF. */
static struct locker *locker_get(struct handle *handle, uint64_t owner, bool guard)
{
    struct node *node = handle->node;
    struct locker *locker = locker_find(node, owner, guard);
    if (locker)
        return locker;

    locker = NEW(struct locker);
    *locker = (struct locker){owner, transport_new_handle(node->tree->transport),
                              guard ? NULL : handle, node->file.lockers};
    node->file.lockers = locker;
    transport_hold(node->tree->transport);

    struct task *task = task_on_node(NULL, node, OP_OPEN, NULL);
    task->request.flags = OPEN_FOR_LOCKS;
    task->request.handle = locker->id;
    task->request.offset = handle->id;
    task_send(task);
    return locker;
}

static void grant(void *req)
{
    reply_error(req, 0);
}

/*
 * Whoever gets a lock must see what was written before it was released. A replay that is under way
 * could still hand the kernel an older size, in the middle of their reads.
 */
static void finish_lock(struct task *task, const struct reply *reply)
{
    bool taken = reply->error == 0 && task->request.mode != LOCK_TYPE_NONE;
    if (reply->error == 0 && task->handle)
        set_flocked(task->handle, taken);
    if (taken)
        replay_settle(task->tree, grant, task->req);
    else
        reply_error(task->req, reply->error == -EBADF ? -ENOLCK : reply->error);
}

/*
 * The lock may be granted just then, so the container has the last word. If it is too slow with
 * that, such a lock is kept until the file is unlocked or closed.
 */
static void cancel_wait(struct interrupt *interrupt)
{
    struct task *task = CONTAINER_OF(interrupt, struct task, interrupt);
    if (interrupt->overdue) {
        task_abandon(task, -EINTR);
        return;
    }
    transport_cancel(task->tree->transport, task->call);
    interrupt_wait_for(interrupt, task->req, LAST_WORD_MS);
}

static void set_waiting(struct task *task, bool wait)
{
    task->request.flags |= wait ? LOCK_WAIT : 0;
    task->interrupt = (struct interrupt){.fire = cancel_wait, .any_signal = wait};
}

static enum lock_type type_of(bool shared, bool exclusive)
{
    return exclusive ? LOCK_TYPE_EXCLUSIVE : shared ? LOCK_TYPE_SHARED : LOCK_TYPE_NONE;
}

void files_flock(fuse_req_t req, UNUSED fuse_ino_t id, struct fuse_file_info *file, int operation)
{
    struct task *task = task_on_handle(req, handle_of(file), OP_LOCK, finish_lock);
    task->request.flags = LOCK_WHOLE;
    task->request.mode = type_of(operation & LOCK_SH, operation & LOCK_EX);
    set_waiting(task, !(operation & LOCK_NB));
    task_send(task);
}

static struct task *task_on_range(fuse_req_t req, struct node *node, uint64_t id,
                                  const struct flock *lock, finish_fn *finish)
{
    struct task *task = task_on_node(req, node, OP_LOCK, finish);
    task->request.handle = id;
    task->request.mode = type_of(lock->l_type == F_RDLCK, lock->l_type == F_WRLCK);
    task->request.offset =
        (uint64_t)lock->l_start + (is_shared_memory(node) ? SHARED_MEMORY_SHIFT : 0);
    task->request.length = (uint64_t)lock->l_len;
    return task;
}

static void finish_guard(struct task *task, const struct reply *reply)
{
    struct task *guarded = task->state;
    guarded->req = task_take_req(task);
    if (reply->error == 0 && guarded->req) {
        task_send(guarded);
        return;
    }
    if (reply->error == -EAGAIN)
        log_line(workspace_name(task->tree->workspace),
                 "a SQLite database in WAL mode is in use inside, and cannot be shared with the "
                 "host; close it there, or use another journal mode");
    task_fail(guarded, reply->error < 0 ? reply->error : -EINTR);
}

/* Sends the task, but for shared memory only once the guard stands. */
static void send_guarded(struct task *task, struct handle *handle)
{
    if (!is_shared_memory(handle->node) || task->request.mode == LOCK_TYPE_NONE) {
        task_send(task);
        return;
    }
    struct task *guard = task_on_node(TAKE(task->req), handle->node, OP_LOCK, finish_guard);
    guard->request.handle = locker_get(handle, 0, true)->id;
    guard->request.mode = LOCK_TYPE_EXCLUSIVE;
    guard->request.offset = SHARED_MEMORY_IN_USE;
    guard->request.length = 1;
    guard->state = task;
    task_send(guard);
}

static int prepare(struct handle *handle)
{
    return handle->locks_lost ? -EIO : handle_hold(handle);
}

void files_setlk(fuse_req_t req, UNUSED fuse_ino_t id, struct fuse_file_info *file,
                 struct flock *lock, int wait)
{
    struct handle *handle = handle_of(file);
    bool nothing_to_do =
        lock->l_type == F_UNLCK && !locker_find(handle->node, file->lock_owner, false);
    int error = nothing_to_do ? 0 : prepare(handle);
    if (error < 0 || nothing_to_do) {
        reply_error(req, error);
        return;
    }
    const struct locker *locker = locker_get(handle, file->lock_owner, false);
    struct task *task = task_on_range(req, handle->node, locker->id, lock, finish_lock);
    set_waiting(task, wait);
    send_guarded(task, handle);
}

static void finish_getlk(struct task *task, const struct reply *reply)
{
    if (reply->error < 0 || !task->req) {
        reply_error(task->req, reply->error);
        return;
    }
    struct lock_range range = {.type = LOCK_TYPE_NONE};
    wire_get_lock_range(&(struct cursor){.rest = reply->data}, &range);
    static const short types[] = {F_UNLCK, F_RDLCK, F_WRLCK};
    bool shifted = is_shared_memory(task->node) && range.offset >= SHARED_MEMORY_SHIFT;
    const struct flock lock = {
        .l_type = types[range.type],
        .l_whence = SEEK_SET,
        .l_start = (off_t)(range.offset - (shifted ? SHARED_MEMORY_SHIFT : 0)),
        .l_len = (off_t)range.length,
    };
    fuse_reply_lock(task->req, &lock);
}

void files_getlk(fuse_req_t req, UNUSED fuse_ino_t id, struct fuse_file_info *file,
                 struct flock *lock)
{
    struct handle *handle = handle_of(file);
    int error = prepare(handle);
    if (error < 0) {
        reply_error(req, error);
        return;
    }
    const struct locker *locker = locker_find(handle->node, file->lock_owner, false);
    struct task *task =
        task_on_range(req, handle->node, locker ? locker->id : handle->id, lock, finish_getlk);
    task->request.flags = LOCK_TEST;
    set_waiting(task, false);
    send_guarded(task, handle);
}
