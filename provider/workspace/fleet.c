#include "provider/base/alloc.h"
#include "provider/workspace/action.h"
#include "provider/workspace/pool.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

/* How long a mkdir that has returned may still take to finish, once the mount is ending. */
#define LAST_CHANCE (10 * SECOND)

static void on_collection_due(uv_timer_t *collector)
{
    struct fleet *fleet = CONTAINER_OF(collector, struct fleet, collector);
    fleet_watch(fleet);
    if (!fleet->settings->ro)
        fleet_collect(fleet, NULL);
}

int fleet_open(uv_loop_t *loop, const struct settings *settings, struct fleet **fleet,
               struct cause *why)
{
    const struct engine_options options = {
        .provider = settings->provider,
        .address = settings->engine,
        .deployment = settings->deployment,
        .allow_net = buf_bytes(&settings->allow_net),
        .kubeconfig = settings->kubeconfig,
        .context = settings->kube_context,
        .namespace = settings->namespace,
        .storage_class = settings->storage_class,
        .pull = settings->pull,
        .start_timeout = settings->start_timeout,
    };
    struct engine *engine;
    int error = engine_open(&options, &engine, why);
    if (error)
        return error;

    struct record *records;
    size_t count;
    error = engine->ops->list(engine, &records, &count, why);
    if (error) {
        engine->ops->destroy(engine);
        return error;
    }

    struct fleet *opened = NEW(struct fleet);
    opened->loop = loop;
    opened->settings = settings;
    opened->engine = engine;
    opened->workers = workers_new(loop);
    uv_timer_init(loop, &opened->collector);
    uv_timer_start(&opened->collector, on_collection_due, 0, COLLECTION_INTERVAL);
    pool_open(opened);
    fleet_merge(opened, records, count);
    records_free(records, count);
    *fleet = opened;
    return 0;
}

static void wind_up(struct workspace *workspace)
{
    transport_refuse(workspace->transport, -ENOTCONN);
    struct action *current = workspace->current;
    if (workspace->making && current && current->argument.creation.early)
        current->patience = clock_steady() + LAST_CHANCE;
    else
        actions_cut_short(workspace, -ESHUTDOWN, NULL);
    workspace_advance(workspace);
}

void fleet_close(struct fleet *fleet)
{
    fleet->closing = true;
    fleet->name_gone = NULL;
    fleet->watch.cancelled = true;
    uv_close((uv_handle_t *)&fleet->collector, NULL);
    pool_close(fleet);

    /* Whoever hears that an action has ended may make any workspace go. */
    size_t count = HASH_CNT(by_id, fleet->by_id);
    autofree struct workspace **all = xcalloc(count, sizeof *all);
    struct workspace *workspace = fleet->by_id;
    for (size_t i = 0; workspace; workspace = workspace->by_id.next)
        all[i++] = workspace;
    for (size_t i = 0; i < count; i++)
        wind_up(all[i]);
    workers_close(fleet->workers);
}

void fleet_free(struct fleet *fleet)
{
    if (!fleet)
        return;
    fleet->engine->ops->destroy(fleet->engine);
    buf_free(&fleet->departed);
    free(fleet);
}

const struct settings *fleet_settings(const struct fleet *fleet)
{
    return fleet->settings;
}

const char *fleet_engine_address(const struct fleet *fleet)
{
    return fleet->engine->address;
}

/* ---- Names ---- */

struct workspace *fleet_find(struct fleet *fleet, const char *name)
{
    struct workspace *workspace;
    HASH_FIND(by_name, fleet->by_name, name, strlen(name), workspace);
    return workspace;
}

struct workspace *fleet_find_id(struct fleet *fleet, const char *id)
{
    struct workspace *workspace;
    HASH_FIND(by_id, fleet->by_id, id, strlen(id), workspace);
    return workspace;
}

struct workspace *fleet_next(struct fleet *fleet, const struct workspace *previous)
{
    return previous ? previous->by_name.next : fleet->by_name;
}

void fleet_observe(struct fleet *fleet, void (*gone)(void *context, const char *name),
                   void *context)
{
    fleet->name_gone = gone;
    fleet->observer = context;
}

static void add_name(struct fleet *fleet, struct workspace *workspace)
{
    HASH_ADD(by_name, fleet->by_name, name, strlen(workspace->name), workspace);
    workspace->listed = true;
}

static void remove_name(struct fleet *fleet, struct workspace *workspace)
{
    assert(fleet->by_name);
    workspace->listed = false;
    HASH_DELETE(by_name, fleet->by_name, workspace);
    if (fleet->name_gone)
        fleet->name_gone(fleet->observer, workspace->name);
}

void fleet_unlist(struct fleet *fleet, struct workspace *workspace)
{
    if (!workspace->listed)
        return;
    remove_name(fleet, workspace);

    /* The loser of a race may have had the name for a moment, and no event tells of the winner. */
    struct workspace *ousted = fleet_find_id(fleet, workspace->ousted);
    if (ousted && !ousted->listed && !ousted->hollow &&
        strcmp(ousted->name, workspace->name) == 0 && !fleet_find(fleet, ousted->name))
        add_name(fleet, ousted);
}

void fleet_list(struct fleet *fleet, struct workspace *workspace, const char *name)
{
    struct workspace *holder = fleet_find(fleet, name);
    if (holder == workspace)
        return;

    /* The holder has been renamed or destroyed, and the event that says so is on its way. */
    char ousted[sizeof workspace->ousted] = "";
    if (holder) {
        memcpy(ousted, holder->id, sizeof ousted);
        remove_name(fleet, holder);
        if (holder->hollow)
            workspace_forget(holder);
    }

    fleet_unlist(fleet, workspace);
    memcpy(workspace->ousted, ousted, sizeof ousted);
    snprintf(workspace->name, sizeof workspace->name, "%s", name);
    add_name(fleet, workspace);
}
