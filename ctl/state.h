/* Files that show the state of a shell or job (see process_ops.h): `exit` and a job's `status`. */
#pragma once

#include "ctl/ctl.h"

/* Such a file has `format`, these as `stat` and `read`, and the size of this as `state_size`. */
void state_stat(struct ctl_request *request);
void state_read(struct ctl_request *request);

struct state_reader {
    uint64_t state;
    bool known;
};
