/* The actions by which a workspace is started and stopped: on request, or because it is used. */
#include "provider/base/log.h"
#include "provider/workspace/power.h"

#include <errno.h>

static bool needs_starting(struct action *action)
{
    struct workspace *workspace = action->workspace;
    transport_touch(workspace->transport);
    return !transport_is_connected(workspace->transport) ||
           workspace_status(workspace) != WORKSPACE_RUNNING;
}

static int start(struct action *action)
{
    int error = action_inspect(action);
    if (!error)
        error = power_up(action);
    if (!error)
        power_admit(action);
    return error;
}

static int stop(struct action *action)
{
    int error = action_inspect(action);
    return error ? error : power_down(action);
}

static int restart(struct action *action)
{
    int error = stop(action);
    if (!error)
        error = power_up(action);
    if (!error)
        power_admit(action);
    return error;
}

void workspace_start(struct workspace *workspace, struct waiter *waiter)
{
    static const struct action_type type = {"start it", .begin = needs_starting, .run = start};
    action_submit(action_new(workspace, &type, waiter));
}

void workspace_stop(struct workspace *workspace, struct waiter *waiter)
{
    static const struct action_type type = {"stop it", .run = stop};
    action_submit(action_new(workspace, &type, waiter));
}

void workspace_restart(struct workspace *workspace, struct waiter *waiter)
{
    static const struct action_type type = {"restart it", .run = restart};
    action_submit(action_new(workspace, &type, waiter));
}

/* ---- For the transport ---- */

static bool is_still_wanted(struct action *action)
{
    struct transport *transport = action->workspace->transport;
    if (transport_is_connected(transport))
        return false;
    if (transport_idle_since(transport) == NEVER)
        return true;

    /* Its callers have all left. This fails nobody, and lets the next one ask. */
    transport_refuse(transport, -EINTR);
    return false;
}

/* The engine's errors would be taken to be about a file. */
static void end_waking(struct action *action, int error)
{
    bool gone = action->vanished || action->workspace->gone;
    if (error)
        transport_refuse(action->workspace->transport, gone                    ? -ENOENT
                                                       : error == -EKEYEXPIRED ? error
                                                                               : -EIO);
}

void workspace_on_wanted(struct transport_owner *owner)
{
    static const struct action_type type = {"use it", .begin = is_still_wanted, .run = start,
                                            .end = end_waking};
    struct workspace *workspace = CONTAINER_OF(owner, struct workspace, owner);
    if (!action_is_queued(workspace, &type))
        action_submit(action_new(workspace, &type, NULL));
}

static int explain_loss(struct action *action)
{
    int error = action_inspect(action);
    const struct record *record = &action->record;
    const char *name = record->standing.name;
    const char *cause = action->argument.loss.text;
    if (action->vanished || (!error && !record->standing.ready))
        log_line(name, "it was destroyed from outside this mount");
    else if (error)
        log_line(name, "lost the connection to its container: %s; %s", cause, action->why.text);
    else if (record->standing.deadline <= clock_wall())
        log_line(name, "expired; its files are kept for the grace period");
    else if (record->state == CONTAINER_RUNNING)
        log_line(name, "lost the connection to its container; the next use reconnects: %s", cause);
    else
        log_line(name, "its container was %s from outside this mount; the next use starts it",
                 record->state == CONTAINER_ABSENT   ? "removed"
                 : record->state == CONTAINER_PAUSED ? "paused"
                                                     : "stopped");
    return 0;
}

void workspace_on_lost(struct transport_owner *owner, const char *cause)
{
    static const struct action_type type = {"look at it", ACTION_CHORE, .run = explain_loss};
    struct workspace *workspace = CONTAINER_OF(owner, struct workspace, owner);
    struct action *action = action_new(workspace, &type, NULL);
    fail(&action->argument.loss, 0, "%s", cause);
    action_submit(action);
}
