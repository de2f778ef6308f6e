/* The shell back end, once its sh is running. */
#pragma once

#include "provider/transport/backend.h"

enum {
    SECRET_SIZE = 32,
};

/* Takes over a stream on which serve.sh has echoed the secret, and been asked nothing. */
struct backend *shell_backend_new(struct stream *stream, const char *secret);
