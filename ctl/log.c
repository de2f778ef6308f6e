/* .log: the daemon's recent messages. */
#include "provider/base/log.h"
#include "ctl/ctl.h"

static void show(UNUSED const struct ctl_place *place, struct buf *out)
{
    log_recent(out);
}

const struct ctl_file ctl_log_file = {.name = ".log", .show = show};
