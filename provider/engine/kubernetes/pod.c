/* How a pod stands, and why it does not run. */
#include "provider/engine/kubernetes/pod.h"

#include "provider/base/alloc.h"
#include "provider/base/units.h"

#include <errno.h>

#define PULL_LIMIT (30 * MINUTE)
#define NEWS_INTERVAL SECOND

enum {
    NOT_YET = 1,
};

static const cJSON *status_of(const cJSON *pod)
{
    return json_get(pod, "status");
}

static const cJSON *state_of(const cJSON *pod, const char *list, const char *name, const char *word)
{
    const cJSON *container;
    cJSON_ArrayForEach(container, json_get(status_of(pod), list)) {
        if (json_is(container, "name", name))
            return json_get(json_get(container, "state"), word);
    }
    return NULL;
}

const cJSON *pod_container_state(const cJSON *pod, const char *word)
{
    return state_of(pod, "containerStatuses", CONTAINER_NAME, word);
}

bool pod_has_ended(const cJSON *pod)
{
    return json_is(status_of(pod), "phase", "Succeeded") ||
           json_is(status_of(pod), "phase", "Failed") || pod_container_state(pod, "terminated");
}

bool pod_is_running(const cJSON *pod)
{
    return pod_container_state(pod, "running") && !pod_has_ended(pod) && !is_being_deleted(pod);
}

/* ---- Failures that are final ---- */

struct vigil {
    const struct kubernetes *kubernetes;
    struct oversight *oversight;
    bool throttled; /* the kubelet has put off the pull, and will try again */
    bool pulling;
    struct cause news; /* the cluster's last word on it */
};

static const cJSON *first_state(const cJSON *pod, const char *word)
{
    const cJSON *state = state_of(pod, "initContainerStatuses", PREPARER_NAME, word);
    return state && !json_is(state, "reason", "Completed") ? state : pod_container_state(pod, word);
}

static const char *image_of(const cJSON *pod)
{
    return json_text(cJSON_GetArrayItem(json_get(json_get(pod, "spec"), "containers"), 0), "image");
}

static int explain_end(const cJSON *pod, struct cause *why)
{
    const cJSON *end = first_state(pod, "terminated");
    const char *message = json_text(end, "message");
    if (json_string(status_of(pod), "message"))
        return fail(why, -EAGAIN, "the cluster ended its pod: %s",
                    json_text(status_of(pod), "message"));
    if (strstr(message, "executable file") && strstr(message, "not found"))
        return fail(why, -ENOENT, "image \"%s\" has no sh; choose one that has a shell",
                    image_of(pod));
    return fail(why, -ESRCH, "its pod ended with status %g, %s%s%s", json_number(end, "exitCode"),
                json_text(end, "reason"), *message ? ": " : "", message);
}

static int judge(struct vigil *vigil, const cJSON *pod, struct cause *why)
{
    if (is_being_deleted(pod))
        return fail(why, -EAGAIN, "its pod was deleted as it started");
    if (pod_has_ended(pod))
        return explain_end(pod, why);
    if (pod_is_running(pod))
        return 0;

    const cJSON *waiting = first_state(pod, "waiting");
    const char *reason = json_text(waiting, "reason");
    const char *message = json_text(waiting, "message");
    if (strcmp(reason, "ErrImagePull") == 0)
        vigil->throttled = strstr(message, "QPS exceeded");
    if (strcmp(reason, "ErrImageNeverPull") == 0)
        return fail(why, -ENOENT, "%s, as with pull=never or a name under localhost/", message);
    if (strstr(reason, "Image") && !vigil->throttled)
        return fail(why, -ENOENT,
                    "cannot pull image \"%s\": %.300s; check its name, and the imagePullSecrets "
                    "of the namespace's default service account",
                    image_of(pod), message);
    if (strcmp(reason, "CreateContainerConfigError") == 0)
        return fail(why, -EINVAL, "the node refuses its pod: %s", message);
    return NOT_YET;
}

/* ---- Waiting ---- */

static const cJSON *unmet_scheduling(const cJSON *pod)
{
    const cJSON *condition;
    cJSON_ArrayForEach(condition, json_get(status_of(pod), "conditions")) {
        if (json_is(condition, "type", "PodScheduled") && json_is(condition, "status", "False"))
            return condition;
    }
    return NULL;
}

/* Events only explain, so a failure to read them is no reason to give up. */
static void read_news(struct vigil *vigil, const cJSON *pod)
{
    autofree char *query = xasprintf("fieldSelector=involvedObject.name=%s", meta(pod, "name"));
    autojson cJSON *events = NULL;
    struct cause trouble;
    if (api_list(&vigil->kubernetes->api, EVENTS, query, &events, &trouble) == 0)
        *trouble.text = '\0';

    /* They come oldest first. The claim has the pod's name, and so had its earlier pods. */
    const cJSON *of_pod = NULL, *of_claim = NULL, *event;
    cJSON_ArrayForEach(event, json_get(events, "items")) {
        const cJSON *subject = json_get(event, "involvedObject");
        if (json_is(subject, "uid", meta(pod, "uid")))
            of_pod = event;
        else if (json_is(subject, "kind", "PersistentVolumeClaim"))
            of_claim = event;
    }

    const cJSON *unscheduled = unmet_scheduling(pod);
    const cJSON *source = unscheduled ? unscheduled : of_pod;
    bool about_claim = of_claim && !json_string(json_get(pod, "spec"), "nodeName");
    vigil->pulling = json_is(of_pod, "reason", "Pulling");
    fail(&vigil->news, 0, "%s%s%s%s%s", about_claim ? json_text(of_claim, "message") : "",
         about_claim ? "; " : "", source ? json_text(source, "message") : "its pod is pending",
         *trouble.text ? "; " : "", trouble.text);
    if (vigil->oversight->progress)
        vigil->oversight->progress(vigil->oversight, vigil->news.text);
}

static int give_up(struct vigil *vigil, const cJSON *pod, struct cause *why)
{
    autobuf struct buf limit = {0};
    format_duration(&limit, vigil->pulling ? PULL_LIMIT : vigil->kubernetes->start_timeout);
    if (unmet_scheduling(pod))
        return fail(why, -ENOSPC,
                    "its pod got no node or volume within %s: %.360s; check cpu, memory, storage "
                    "and storage_class, or raise start_timeout",
                    buf_text(&limit), vigil->news.text);
    return fail(why, -ETIME, "its pod did not start within %s: %s", buf_text(&limit),
                vigil->news.text);
}

static int refresh(const struct api *api, cJSON **pod, struct cause *why)
{
    cJSON *fresh = NULL;
    int error = api_get(api, PODS, meta(*pod, "name"), &fresh, why);
    if (error < 0)
        return error == -ENOENT ? fail(why, -EAGAIN, "its pod was deleted as it started") : error;
    cJSON_Delete(*pod);
    *pod = fresh;
    return 0;
}

int pod_await(const struct kubernetes *kubernetes, cJSON **pod, struct oversight *oversight,
              struct cause *why)
{
    struct vigil vigil = {.kubernetes = kubernetes, .oversight = oversight};
    const msec_t began = clock_steady();
    msec_t deadline = msec_add(began, kubernetes->start_timeout);
    msec_t next_news = began + NEWS_INTERVAL;

    int result;
    while ((result = judge(&vigil, *pod, why)) == NOT_YET) {
        msec_t now = clock_steady();
        if (now >= next_news || now >= deadline) {
            read_news(&vigil, *pod);
            next_news = now + NEWS_INTERVAL;
        }
        if (vigil.pulling && now < began + PULL_LIMIT)
            deadline = msec_add(now, kubernetes->start_timeout);
        if (now >= deadline)
            return give_up(&vigil, *pod, why);

        int error = api_await_change(&kubernetes->api, PODS, *pod, oversight, why);
        if (error == 0)
            error = refresh(&kubernetes->api, pod, why);
        if (error < 0)
            return error;
    }
    return result;
}
