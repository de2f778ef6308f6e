#include "provider/base/log.h"
#include "provider/workspace/internal.h"

#include <errno.h>

void waiter_cancel(struct waiter *waiter)
{
    if (waiter->cancel)
        waiter->cancel(waiter);
}

void waiter_end(struct waiter **waiter, int error)
{
    struct waiter *ending = TAKE(*waiter);
    if (ending) {
        ending->cancel = NULL;
        ending->done(ending, error);
    }
}

void waiter_refuse(struct waiter *waiter, const char *subject, int error, const struct cause *why)
{
    log_line(subject, "%s", why->text);
    waiter_end(&waiter, error);
}

static void leave_slot(struct waiter *waiter)
{
    waiter_end(waiter->action, -EINTR);
}

void waiter_keep(struct waiter **slot, struct waiter *waiter)
{
    *slot = waiter;
    if (waiter) {
        waiter->cancel = leave_slot;
        waiter->action = slot;
    }
}
