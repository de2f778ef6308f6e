/* Holds a reply to what its request allows. Root in a workspace can make a back end say anything.
 */
#pragma once

#include "provider/agent/wire.h"

/* As much of a request as its reply depends on. */
struct expectation {
    enum op op;
    uint64_t length;
    size_t data_size;
};

bool reply_is_plausible(const struct expectation *expected, const struct reply *reply);
