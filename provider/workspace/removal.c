/* The ways in which a workspace is destroyed: on request, by rmdir, and by the collector. */
#include "provider/base/alloc.h"
#include "provider/base/log.h"
#include "provider/workspace/action.h"

#include <errno.h>

static bool has_remains(struct action *action)
{
    action->vanished = action->workspace->hollow;
    return !action->vanished;
}

static int destroy(struct action *action)
{
    action_detach(action);
    int error = action->engine->ops->remove(action->engine, &action->record, &action->why);
    action->vanished = !error;
    return error;
}

void workspace_destroy(struct workspace *workspace, struct waiter *waiter)
{
    static const struct action_type type = {"destroy it", ACTION_ANYTIME | ACTION_FINAL,
                                            .begin = has_remains, .run = destroy};
    workspace_ref(workspace);
    action_submit(action_new(workspace, &type, waiter));
    actions_cut_short(workspace, -ENOENT, "it is being destroyed");
    workspace_unref(workspace);
}

/* ---- The collector ---- */

bool workspace_is_garbage(const struct workspace *workspace)
{
    if (!workspace->described || workspace->making)
        return false;

    /* It was never ready, so no file in it is anybody's; or its destruction was asked for. */
    if (workspace->error && !workspace->hollow)
        return true;
    return (workspace->record.standing.ready || workspace->hollow) &&
           policy_is_collectable(workspace->record.standing.deadline, workspace->settings.grace,
                                 clock_wall());
}

static void judge(void *context)
{
    struct action *action = context;
    action->argument.condemned = workspace_is_garbage(action->workspace);
}

static int look_and_judge(struct action *action)
{
    int error = action_inspect(action);
    if (!error)
        action_visit(action, judge);
    return error;
}

static bool begin_collecting(struct action *action)
{
    action->vanished = action->workspace->hollow && workspace_is_garbage(action->workspace);
    return !action->workspace->hollow;
}

static int collect(struct action *action)
{
    const struct standing *standing = &action->record.standing;
    int error = look_and_judge(action);

    /* Its creator may have finished, and then ended, between the look and the verdict. */
    if (!error && action->argument.condemned && !standing->ready)
        error = look_and_judge(action);
    if (error || !action->argument.condemned)
        return error;
    log_line(standing->name, "collecting it: %s",
             standing->ready ? "its deadline and grace have passed" : "it was left half made");
    return destroy(action);
}

void workspace_collect(struct workspace *workspace, struct waiter *waiter)
{
    static const struct action_type type = {"collect it", ACTION_ANYTIME | ACTION_FINAL,
                                            .begin = begin_collecting, .run = collect};
    action_submit(action_new(workspace, &type, waiter));
}

/* ---- rmdir ---- */

struct inquiry {
    struct workspace *workspace;
    struct waiter *waiter;
};

static void refuse_full(const struct workspace *workspace, struct waiter *waiter)
{
    struct cause why;
    fail(&why, -ENOTEMPTY, "workspace/ is not empty; use rm -r, or `echo destroy > %s/status`",
         workspace->name);
    waiter_refuse(waiter, workspace->name, -ENOTEMPTY, &why);
}

static void on_listed(void *context, const struct reply *reply)
{
    autofree struct inquiry *inquiry = context;
    if (reply->error)
        waiter_end(&inquiry->waiter, reply->error);
    else if (inquiry->waiter && (reply->data.size > 0 || reply->value != 0))
        refuse_full(inquiry->workspace, inquiry->waiter);
    else if (inquiry->waiter)
        workspace_destroy(inquiry->workspace, inquiry->waiter);
    workspace_unref(inquiry->workspace);
}

void workspace_remove_if_empty(struct workspace *workspace, struct waiter *waiter)
{
    /* rmdir(2) holds the lock of the mount's root, so it must not wait for a pull or a checkout. */
    enum workspace_status status = workspace_status(workspace);
    if (status == WORKSPACE_CREATING && workspace->record.blueprint.repo) {
        refuse_full(workspace, waiter);
    } else if (status == WORKSPACE_FAILED || (status == WORKSPACE_CREATING && workspace->making)) {
        workspace_destroy(workspace, waiter);
    } else {
        struct inquiry *inquiry = NEW(struct inquiry);
        inquiry->workspace = workspace_ref(workspace);
        waiter_keep(&inquiry->waiter, waiter);
        transport_call(workspace->transport, &(struct request){.op = OP_LIST}, on_listed, inquiry);
    }
}
