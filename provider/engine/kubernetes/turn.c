#include "provider/engine/kubernetes/turn.h"

#include "provider/base/alloc.h"
#include "provider/base/log.h"
#include "provider/engine/kubernetes/object.h"

#include <errno.h>
#include <poll.h>

#define TURN_LIMIT (10 * SECOND) /* whoever has had it for longer is taken to have crashed */
#define WAIT_LIMIT MINUTE

enum {
    LOOK_INTERVAL = 50, /* a turn takes three requests, which is less than a watch would */
};

/* Returns once this lease is gone, or has been broken. */
static int await_release(const struct api *api, const char *name, struct cause *why)
{
    msec_t limit = clock_steady() + TURN_LIMIT;
    autojson cJSON *first = NULL;
    int error = api_get(api, LEASES, name, &first, why);
    while (error == 0 && clock_steady() < limit) {
        autojson cJSON *lease = NULL;
        poll(NULL, 0, LOOK_INTERVAL);
        error = api_get(api, LEASES, name, &lease, why);
        if (error == 0 && strcmp(meta(lease, "uid"), meta(first, "uid")) != 0)
            return 0;
    }
    if (error == 0)
        error = api_delete(api, LEASES, first, why);
    return error == -ENOENT ? 0 : error;
}

static int take_turn(const struct kubernetes *kubernetes, const char *name, cJSON **lease,
                     struct cause *why)
{
    autofree char *whole = xasprintf("%s/%s", kubernetes->deployment, name);
    autofree char *lease_name = xasprintf("sbxfs-name-%s", digest_of(whole).text);
    autojson cJSON *wanted = object_new(lease_name, deployment_labels(kubernetes->deployment));
    for (msec_t limit = clock_steady() + WAIT_LIMIT; clock_steady() < limit;) {
        int error = api_create(&kubernetes->api, LEASES, wanted, lease, why);
        if (error != -EBUSY)
            return error;
        error = await_release(&kubernetes->api, lease_name, why);
        if (error < 0)
            return error;
    }
    return fail(why, -EBUSY, "other mounts keep asking for the name \"%s\"; try again", name);
}

/* A workspace of any format counts. */
static int check_free(const struct kubernetes *kubernetes, const char *name, const char *id,
                      struct cause *why)
{
    autofree char *query =
        xasprintf("labelSelector=" LABEL_DEPLOYMENT "=%s," LABEL_NAME "=%s," LABEL_WORKSPACE "!=%s",
                  label_for(kubernetes->deployment).text, label_for(name).text, id);
    autojson cJSON *claims = NULL;
    int error = api_list(&kubernetes->api, CLAIMS, query, &claims, why);
    const cJSON *claim;
    cJSON_ArrayForEach(claim, json_get(claims, "items")) {
        if (!is_being_deleted(claim))
            return fail(why, -EEXIST, "\"%s\" is taken; destroy that one, or use another name",
                        name);
    }
    return error;
}

/* Returns whether another mount had broken it. */
static bool end_turn(const struct api *api, const char *name, const cJSON *lease)
{
    struct cause why;
    int error = lease ? api_delete(api, LEASES, lease, &why) : 0;
    if (error < 0 && error != -ENOENT)
        log_line(name, "its lease is left behind, and delays the next to want the name: %s",
                 why.text);
    return error == -ENOENT;
}

int name_exclusively(const struct kubernetes *kubernetes, const char *name, const char *id,
                     struct naming *naming, struct cause *why)
{
    autojson cJSON *lease = NULL;
    int error = take_turn(kubernetes, name, &lease, why);
    if (error == 0)
        error = check_free(kubernetes, name, id, why);
    if (error == 0)
        error = naming->give(naming, why);

    bool broken = end_turn(&kubernetes->api, name, lease);
    if (error < 0 || !broken)
        return error;

    /* This mount was too slow, so another may have found the name free too. It gives way. */
    cJSON_Delete(TAKE(lease));
    error = take_turn(kubernetes, name, &lease, why);
    if (error == 0)
        error = check_free(kubernetes, name, id, why);
    if (error < 0)
        naming->take_back(naming);
    end_turn(&kubernetes->api, name, lease);
    return error;
}
