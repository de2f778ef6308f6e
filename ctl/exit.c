/* `exit`: the exit code of the shell that started last, or of a job. */
#include "ctl/state.h"

#include <inttypes.h>

static void format_exit(uint64_t state, struct buf *out)
{
    if (state < PROCESS_RUNNING)
        buf_printf(out, "%" PRIu64 "\n", state);
}

const struct ctl_file ctl_exit_file = {
    .name = "exit",
    .stat = state_stat,
    .read = state_read,
    .format = format_exit,
    .state_size = sizeof(struct state_reader),
};
