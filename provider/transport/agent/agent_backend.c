#include "provider/transport/agent/agent_backend.h"

#include "provider/base/alloc.h"
#include "provider/transport/pump.h"

struct agent_backend {
    struct backend backend;
    struct pump_reader reader;
    struct stream *stream; /* until the pump takes it */
    struct pump *pump;
    bool *destroyed; /* the flag of whoever is reporting */
};

static bool report_changes(struct transport *transport, const struct frame *frame,
                           const bool *destroyed)
{
    struct cursor in = {.rest = frame->body};
    struct change change;
    while (!*destroyed && wire_get_change(&in, &change))
        transport_notify(transport, frame->id, &change);
    return !in.bad;
}

/* Returns false if the frame is malformed. */
static bool report(struct transport *transport, const struct frame *frame, const bool *destroyed)
{
    if (frame->kind == FRAME_CHANGES)
        return report_changes(transport, frame, destroyed);

    struct reply reply;
    if (frame->kind != FRAME_REPLY || wire_get_reply(frame->body, &reply) < 0)
        return false;
    transport_deliver(transport, frame->id, &reply);
    return true;
}

static size_t on_received(struct pump_reader *reader, struct buf *in)
{
    struct agent_backend *agent = CONTAINER_OF(reader, struct agent_backend, reader);
    struct transport *transport = agent->backend.transport;
    bool destroyed = false;
    agent->destroyed = &destroyed;

    struct frame frame;
    int missing;
    while ((missing = wire_take_frame(in, &frame)) == 0) {
        bool sound = report(transport, &frame, &destroyed);
        if (destroyed)
            return 0;
        if (!sound)
            break;
    }
    agent->destroyed = NULL;
    if (missing > 0)
        return (size_t)missing;
    transport_lose(transport, "the agent sent a malformed frame");
    return 0;
}

static void on_ended(struct pump_reader *reader, const char *cause)
{
    transport_lose(CONTAINER_OF(reader, struct agent_backend, reader)->backend.transport, cause);
}

static struct agent_backend *agent_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct agent_backend, backend);
}

static void start(struct backend *backend, uv_loop_t *loop)
{
    struct agent_backend *agent = agent_of(backend);
    agent->pump = pump_new(loop, TAKE(agent->stream), &agent->reader);
}

static void send_request(struct backend *backend, uint64_t id, const struct request *request)
{
    struct pump *pump = agent_of(backend)->pump;
    wire_put_request(pump_output(pump), id, request);
    pump_send(pump, request->data);

    /* Podman holds a last Ctrl-P back, in case it begins the keys that detach. */
    if (request->data.size > 0 &&
        ((const char *)request->data.data)[request->data.size - 1] == 0x10)
        buf_append(pump_output(pump), WIRE_FILLER, sizeof WIRE_FILLER);
}

static void destroy(struct backend *backend)
{
    struct agent_backend *agent = agent_of(backend);
    if (agent->destroyed)
        *agent->destroyed = true;
    if (agent->stream)
        agent->stream->ops->destroy(agent->stream);
    pump_free(agent->pump);
    free(agent);
}

struct backend *agent_backend_new(struct stream *stream)
{
    static const struct backend_ops ops = {"agent", start, send_request, destroy};
    struct agent_backend *agent = NEW(struct agent_backend);
    agent->backend.ops = &ops;
    agent->reader = (struct pump_reader){on_received, on_ended};
    agent->stream = stream;
    return &agent->backend;
}
