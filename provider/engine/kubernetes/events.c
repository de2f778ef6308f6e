/* Changes to claims and pods, reduced to which workspace each is about. */
#include "provider/base/alloc.h"
#include "provider/engine/kubernetes/object.h"
#include "provider/engine/kubernetes/pod.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>

#define WATCH_DURATION (5 * MINUTE)
#define SUBSCRIPTION_INTERVAL SECOND /* at least, since each costs a list of everything */

enum {
    CANCEL_CHECK_INTERVAL = 100,
};

/* A watch covers one kind of object, so each kind has a thread. They end together. */
struct watcher {
    const struct kubernetes *kubernetes;
    engine_event_fn *report;
    void *context;
    struct oversight ending;

    pthread_mutex_t lock; /* over the rest, and over `report` */
    size_t unopened;      /* followers whose first watch the server has yet to accept */
    int error;
    struct cause *why;
};

struct follower {
    struct listener listener;
    struct watcher *watcher;
    enum kind kind;
    char *version; /* escaped; all changes up to it have been reported */
    pthread_t thread;
    bool started, opened;
};

static void tell(struct watcher *watcher, enum engine_event event, const char *id)
{
    pthread_mutex_lock(&watcher->lock);
    watcher->report(watcher->context, event, id);
    pthread_mutex_unlock(&watcher->lock);
}

static void end(struct watcher *watcher, int error, const char *cause)
{
    pthread_mutex_lock(&watcher->lock);
    if (watcher->error == 0)
        watcher->error = fail(watcher->why, error, "%s", cause);
    watcher->ending.cancelled = true;
    pthread_mutex_unlock(&watcher->lock);
}

static void note_version(struct follower *follower, const cJSON *object)
{
    free(follower->version);
    follower->version = http_escape(meta(object, "resourceVersion"));
}

/* An account may be allowed to list and not to watch, which the caller must hear of. */
static int opened(struct listener *listener, UNUSED struct cause *why)
{
    struct follower *follower = CONTAINER_OF(listener, struct follower, listener);
    struct watcher *watcher = follower->watcher;
    pthread_mutex_lock(&watcher->lock);
    if (!follower->opened && --watcher->unopened == 0)
        watcher->report(watcher->context, ENGINE_SUBSCRIBED, NULL);
    pthread_mutex_unlock(&watcher->lock);
    follower->opened = true;
    return 0;
}

static int heard(struct listener *listener, const cJSON *event, struct cause *why)
{
    struct follower *follower = CONTAINER_OF(listener, struct follower, listener);
    const cJSON *object = json_get(event, "object");
    if (json_is(event, "type", "ERROR"))
        return status_error((long)json_number(object, "code"), object, why);
    note_version(follower, object);

    /* A pending pod is the same as none. */
    const char *id = object_workspace(object);
    if (!id || (follower->kind == PODS && json_is(json_get(object, "status"), "phase", "Pending")))
        return 0;
    if (json_is(pod_container_state(object, "terminated"), "reason", "OOMKilled") &&
        !is_being_deleted(object))
        tell(follower->watcher, ENGINE_OUT_OF_MEMORY, id);
    tell(follower->watcher, ENGINE_CHANGED, id);
    return 0;
}

/* After a 410, as after any failure, the caller subscribes and lists again. */
static void *follow(void *context)
{
    struct follower *follower = context;
    struct watcher *watcher = follower->watcher;
    const struct kubernetes *kubernetes = watcher->kubernetes;
    struct cause why;
    int error = 0;
    while (error == 0) {
        msec_t began = clock_steady();
        autofree char *query = xasprintf("%s&allowWatchBookmarks=1&resourceVersion=%s",
                                         kubernetes->selection, follower->version);
        error = api_watch(&kubernetes->api, follower->kind, query, WATCH_DURATION,
                          &follower->listener, &watcher->ending, &why);
        if (error == 0 && clock_steady() - began < SECOND)
            error = fail(&why, -ECONNRESET, "the cluster ended the watch at once");
    }
    end(watcher, error, why.text);
    return NULL;
}

static int take_version(struct follower *follower, struct cause *why)
{
    /* An empty list has a version too. */
    autojson cJSON *list = NULL;
    int error = api_list(&follower->watcher->kubernetes->api, follower->kind,
                         "fieldSelector=metadata.name=sbxfs-none", &list, why);
    note_version(follower, list);
    return error;
}

int kubernetes_watch(struct engine *engine, engine_event_fn *report, void *context,
                     struct oversight *oversight, struct cause *why)
{
    struct watcher watcher = {kubernetes_of(engine), report, context,
                              .lock = PTHREAD_MUTEX_INITIALIZER, .why = why};
    struct follower followers[] = {{{opened, heard}, &watcher, .kind = CLAIMS},
                                   {{opened, heard}, &watcher, .kind = PODS}};
    struct follower *const last = followers + COUNT_OF(followers);
    watcher.unopened = COUNT_OF(followers);
    const msec_t earliest_end = clock_steady() + SUBSCRIPTION_INTERVAL;

    int error = 0;
    for (struct follower *follower = followers; follower < last && error == 0; follower++)
        error = take_version(follower, why);
    for (struct follower *follower = followers; follower < last && error == 0; follower++) {
        follower->started = pthread_create(&follower->thread, NULL, follow, follower) == 0;
        if (!follower->started)
            end(&watcher, -EAGAIN, "this machine has no thread to spare");
    }

    while (error == 0 && !oversight->cancelled &&
           (!watcher.ending.cancelled || clock_steady() < earliest_end))
        poll(NULL, 0, CANCEL_CHECK_INTERVAL);
    watcher.ending.cancelled = true;
    for (struct follower *follower = followers; follower < last; follower++) {
        if (follower->started)
            pthread_join(follower->thread, NULL);
        free(follower->version);
    }

    /* A 410 is no trouble to report, even if it came before the other watch had opened. */
    if (watcher.error == -ESTALE && watcher.unopened > 0)
        tell(&watcher, ENGINE_SUBSCRIBED, NULL);
    return error < 0 ? error : watcher.error;
}
