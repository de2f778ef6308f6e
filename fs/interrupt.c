#include "fs/interrupt.h"

#include "fs/caller.h"
#include "provider/base/alloc.h"

/* The kernel tells us of the first signal only, so after a harmless one we have to keep looking. */
static const uint64_t POLL_INTERVAL_MS = 50;

struct interrupt_poll {
    uv_timer_t timer;
    struct interrupt *interrupt;
};

static void look(uv_timer_t *timer)
{
    struct interrupt *interrupt = CONTAINER_OF(timer, struct interrupt_poll, timer)->interrupt;
    if (!interrupt->any_signal && !caller_is_told_to_stop(fuse_req_ctx(interrupt->req)->pid))
        return;
    interrupt_unwatch(interrupt);
    interrupt->fire(interrupt);
}

/* libfuse holds the request's lock here, so it cannot be answered before the next turn. */
static void signalled(fuse_req_t req, void *context)
{
    struct interrupt *interrupt = context;
    if (interrupt->poll)
        return;
    interrupt->poll = NEW(struct interrupt_poll);
    interrupt->poll->interrupt = interrupt;
    uv_timer_init(mount_of(req)->loop, &interrupt->poll->timer);
    uv_timer_start(&interrupt->poll->timer, look, 0, POLL_INTERVAL_MS);
}

void interrupt_watch(struct interrupt *interrupt, fuse_req_t req)
{
    interrupt->req = req;
    interrupt->poll = NULL;
    fuse_req_interrupt_func(req, signalled, interrupt);
}

static void poll_closed(uv_handle_t *timer)
{
    free(CONTAINER_OF(timer, struct interrupt_poll, timer));
}

void interrupt_unwatch(struct interrupt *interrupt)
{
    if (interrupt->req)
        fuse_req_interrupt_func(TAKE(interrupt->req), NULL, NULL);
    if (interrupt->poll)
        uv_close((uv_handle_t *)&TAKE(interrupt->poll)->timer, poll_closed);
}
