#include "ctl/shells.h"

#include "provider/base/alloc.h"

#include <utlist.h>

static const msec_t CLOSING_WAIT_MAX = SECOND;

struct shells *shells_new(uv_loop_t *loop, struct workspace *workspace)
{
    struct shells *shells = NEW(struct shells);
    shells->workspace = workspace_ref(workspace);
    shells->state = PROCESS_NEW;
    shells->references = 1;
    uv_timer_init(loop, &shells->timer);
    return shells;
}

struct shells *shells_ref(struct shells *shells)
{
    shells->references++;
    return shells;
}

static void timer_closed(uv_handle_t *timer)
{
    free(CONTAINER_OF(timer, struct shells, timer));
}

void shells_unref(struct shells *shells)
{
    if (--shells->references > 0)
        return;
    workspace_unref(shells->workspace);
    uv_close((uv_handle_t *)&shells->timer, timer_closed);
}

static void resume_waiting(uv_timer_t *timer)
{
    struct shells *shells = CONTAINER_OF(timer, struct shells, timer);
    uv_timer_stop(timer);
    while (shells->waiting) {
        struct ctl_request *request = shells->waiting;
        DL_DELETE(shells->waiting, request);
        request->resume(request);
    }
}

static void note_output(void *context, const struct reply *reply)
{
    struct shells *shells = context;
    if (!reply->error)
        shells->output = (struct ctl_stat){reply->attr.size, reply->attr.mtime};
    shells_unref(shells);
}

static void note_state(void *context, const struct reply *reply)
{
    struct shells *shells = context;
    if (!reply->error)
        shells->state = reply->value;
    shells_unref(shells);
}

void shells_begin_closing(struct shells *shells)
{
    shells->closing++;
    shells->closed_at = clock_steady();
}

void shells_end_closing(struct shells *shells)
{
    if (--shells->closing > 0)
        return;
    resume_waiting(&shells->timer);

    /* The container may be stopped before anybody looks. */
    struct transport *transport = workspace_transport(shells->workspace);
    struct request stat = {.op = OP_STAT, .area = AREA_PRIVATE, .at.name = OUTPUT_FILE};
    transport_call_quietly(transport, &stat, note_output, shells_ref(shells));
    struct request state = {.op = OP_STATE};
    transport_call_quietly(transport, &state, note_state, shells_ref(shells));
}

void shells_settle(struct ctl_request *request, void (*resume)(struct ctl_request *request))
{
    struct shells *shells = request->place->shells;
    msec_t left = shells->closed_at + CLOSING_WAIT_MAX - clock_steady();
    if (request->place->job || shells->closing == 0 || left <= 0) {
        resume(request);
        return;
    }
    request->resume = resume;
    DL_APPEND(shells->waiting, request);
    if (!uv_is_active((uv_handle_t *)&shells->timer))
        uv_timer_start(&shells->timer, resume_waiting, (uint64_t)left, 0);
}
