/* Making a workspace's container, for the first time or after it was pruned. */
#include "provider/base/alloc.h"
#include "provider/base/layout.h"
#include "provider/engine/docker/archive.h"
#include "provider/engine/docker/container.h"
#include "provider/engine/docker/fence.h"
#include "provider/engine/docker/lock.h"
#include "provider/engine/docker/survey.h"
#include "provider/engine/docker/volume.h"
#include "provider/engine/labels.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

enum {
    RACE_ATTEMPTS = 20,
    RACE_PAUSE = 250,
};

static const char *const mount_points[] = {
    [VOLUME_CACHE] = CACHE_DIR,
    [VOLUME_HOME] = HOME_DIR,
    [VOLUME_WORKSPACE] = WORKSPACE_DIR,
};

/* A container that is about to be made. */
struct plan {
    const struct docker *docker;
    const struct record *record;
    const struct holding *found; /* what the workspace has already */
    const char *const *command;
};

static bool is_shared(const struct plan *plan, enum volume volume)
{
    return volume == VOLUME_CACHE && plan->record->blueprint.cache;
}

static bool is_new(const struct plan *plan, enum volume volume)
{
    return !is_shared(plan, volume) && !holding_has(plan->found, volume);
}

/* ---- The request ---- */

static cJSON *describe_mount(const struct plan *plan, enum volume volume)
{
    const struct blueprint *blueprint = &plan->record->blueprint;
    struct name own = volume_name(&plan->docker->realm, blueprint->id, volume);
    cJSON *mount = cJSON_CreateObject();
    cJSON_AddStringToObject(mount, "Type", "volume");
    cJSON_AddStringToObject(mount, "Source", is_shared(plan, volume) ? blueprint->cache : own.text);
    cJSON_AddStringToObject(mount, "Target", mount_points[volume]);

    /* What the image has there fills a new volume, but not an emptied one or a checkout's. */
    bool filled = is_new(plan, volume) && !(volume == VOLUME_WORKSPACE && blueprint->repo);
    cJSON *options = cJSON_AddObjectToObject(mount, "VolumeOptions");
    cJSON_AddBoolToObject(options, "NoCopy", !filled);

    /* If it has been pruned in the last moment, the engine makes it again, and it must be found. */
    if (!is_shared(plan, volume))
        cJSON_AddItemToObject(options, "Labels",
                              volume_labels(plan->docker->deployment, plan->record));
    return mount;
}

static void describe_mounts(const struct plan *plan, cJSON *host)
{
    cJSON *mounts = cJSON_AddArrayToObject(host, "Mounts");
    for (enum volume volume = 0; volume < COUNT_OF(mount_points); volume++)
        cJSON_AddItemToArray(mounts, describe_mount(plan, volume));

    /* The runtime gives /tmp the mode that it has in the image, so the user has to own it. */
    const struct blueprint *blueprint = &plan->record->blueprint;
    autobuf struct buf options = {0};
    buf_printf(&options, "rw,exec,nosuid,nodev,mode=1777,size=%" PRIu64, blueprint->tmp_size);
    if (blueprint->uid != 0 && plan->docker->daemon->podman)
        buf_puts(&options, ",U");
    else if (blueprint->uid != 0)
        buf_printf(&options, ",uid=%" PRIu32 ",gid=%" PRIu32, blueprint->uid, blueprint->gid);
    cJSON_AddStringToObject(cJSON_AddObjectToObject(host, "Tmpfs"), "/tmp", buf_text(&options));
}

static void describe_confinement(const struct blueprint *blueprint, cJSON *host)
{
    json_add_strings(host, "CapDrop", STRINGS("ALL"));
    if (blueprint->uid == 0)
        json_add_strings(host, "CapAdd", STRINGS(ROOT_CAPABILITIES));
    json_add_strings(host, "SecurityOpt", STRINGS("no-new-privileges"));
    cJSON_AddBoolToObject(host, "ReadonlyRootfs", blueprint->read_only_root);
    cJSON_AddStringToObject(host, "NetworkMode", blueprint->network);

    json_add_integer(host, "NanoCpus", (uint64_t)blueprint->millicpus * 1000000);
    json_add_integer(host, "PidsLimit", blueprint->pids);
    json_add_integer(host, "Memory", blueprint->memory);
    json_add_integer(host, "MemorySwap", blueprint->memory); /* memory and swap together */
}

static cJSON *describe_container(const struct plan *plan)
{
    const struct blueprint *blueprint = &plan->record->blueprint;
    autofree char *user = xasprintf("%" PRIu32 ":%" PRIu32, blueprint->uid, blueprint->gid);

    cJSON *body = cJSON_CreateObject();
    cJSON_AddStringToObject(body, "Image", blueprint->image);
    cJSON_AddStringToObject(body, "User", user);
    cJSON_AddStringToObject(body, "WorkingDir", WORKSPACE_DIR);
    cJSON_AddStringToObject(body, "StopSignal", "SIGTERM");
    cJSON_AddItemToObject(body, "Labels", container_labels(plan->docker->deployment, blueprint));
    json_add_strings(body, "Entrypoint", STRINGS(plan->command[0]));
    json_add_strings(body, "Cmd", plan->command + 1);
    json_add_strings(body, "Env", (const char *const *)blueprint->env);
    json_add_strings(cJSON_AddObjectToObject(body, "Healthcheck"), "Test", STRINGS("NONE"));

    cJSON *host = cJSON_AddObjectToObject(body, "HostConfig");
    cJSON_AddTrueToObject(host, "Init");
    describe_confinement(blueprint, host);
    describe_mounts(plan, host);
    if (is_fenced(blueprint))
        fence_enclose(plan->docker, blueprint->id, body);
    return body;
}

/* ---- Opening volumes to a user who is not root ---- */

/*
 * A new volume is root's, and nothing inside may change that. The engine itself can, by unpacking
 * an archive into it, which needs no program from the image and works with a read-only root.
 */
static int open_volume(const struct plan *plan, const char *container, enum volume volume,
                       struct cause *why)
{
    const struct blueprint *blueprint = &plan->record->blueprint;
    const struct archive_entry shared = {"/", .mode = 01777}; /* Docker would skip "." */
    const struct archive_entry own = {"/", 0755, .uid = blueprint->uid, .gid = blueprint->gid};
    autobuf struct buf archive = {0};
    archive_write(&archive, is_shared(plan, volume) ? &shared : &own);

    autofree char *path =
        xasprintf("/containers/%s/archive?path=%s", container, mount_points[volume]);
    const struct http_request request = {"PUT", path, .tar = buf_bytes(&archive)};
    int error = http_send(plan->docker->http, &request, NULL, why);
    if (error < 0)
        return fail(why, error, "cannot give %s to the workspace's user: %s", mount_points[volume],
                    why->text);
    return 0;
}

static int open_volumes(const struct plan *plan, const char *container, struct cause *why)
{
    const struct record *record = plan->record;
    int error = 0;
    for (enum volume volume = 0; volume < COUNT_OF(mount_points) && error == 0; volume++) {
        bool untouched = !record->standing.ready || !holding_has(plan->found, volume);
        if (record->blueprint.uid != 0 && untouched)
            error = open_volume(plan, container, volume, why);
    }
    return error;
}

/* ---- The steps ---- */

static int create_volumes(const struct plan *plan, struct cause *why)
{
    int error = 0;
    for (enum volume volume = 0; volume < COUNT_OF(mount_points) && error == 0; volume++) {
        if (is_new(plan, volume))
            error = volume_create(plan->docker, plan->record, volume, why);
    }
    return error;
}

static int create_container(const struct plan *plan, cJSON **reply, struct cause *why)
{
    const struct record *record = plan->record;
    struct name name =
        container_name(&plan->docker->realm, record->blueprint.id, &record->standing);
    autojson cJSON *body = describe_container(plan);
    int error = container_create(plan->docker, name.text, body, reply, why);
    if (error == 0 && !*json_text(*reply, "Id"))
        error = fail(why, -EPROTO, "the engine gave no id");
    if (error == 0)
        return 0;
    return fail(why, error == -EEXIST ? -EAGAIN : error, "cannot create the container: %s",
                why->text);
}

static int try_create(const struct docker *docker, struct record *record,
                      const char *const *command, struct cause *why)
{
    autosurvey struct survey survey = {0};
    struct holding *found;
    int error = survey_one(docker, record->blueprint.id, &survey, &found, why);
    if (error < 0)
        return error;

    if (found->record.state != CONTAINER_ABSENT) {
        record->standing = found->record.standing;
        record->state = found->record.state;
        memcpy(record->container, found->record.container, sizeof record->container);
        return 0;
    }
    if (record->standing.ready && !found->record.standing.ready)
        return fail(why, -ENOENT, "the workspace is being destroyed");
    memcpy(record->standing.name, found->record.standing.name, sizeof record->standing.name);

    const struct plan plan = {docker, record, found, command};
    autojson cJSON *reply = NULL;
    error = create_volumes(&plan, why);
    if (error == 0 && is_fenced(&record->blueprint))
        error = fence_create(docker, record->blueprint.id, why);
    if (error == 0)
        error = create_container(&plan, &reply, why);
    if (error < 0)
        return error;

    const char *container = json_text(reply, "Id");
    error = open_volumes(&plan, container, why);
    if (error < 0) {
        struct cause ignored;
        container_remove(docker, container, &ignored);
        return error;
    }
    record->state = CONTAINER_STOPPED;
    snprintf(record->container, sizeof record->container, "%s", container);
    return 0;
}

int docker_create(struct engine *engine, struct record *record, const char *const *command,
                  struct cause *why)
{
    const struct docker *docker = docker_of(engine);
    autounlock struct lock lock = {0};
    int error = lock_take(docker, record->blueprint.id, &lock, why);
    if (error < 0)
        return error;

    /* A container's name is reserved for some time before the container is listed. */
    for (int attempt = 0; attempt < RACE_ATTEMPTS; attempt++) {
        error = try_create(docker, record, command, why);
        if (error != -EAGAIN)
            return error;
        poll(NULL, 0, RACE_PAUSE);
    }
    return -EBUSY;
}
