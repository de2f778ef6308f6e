/* Base 64, as in RFC 4648. Both append to `out`. */
#pragma once

#include "provider/base/buf.h"

#include <stdbool.h>

/* With the alphabet for URLs, and padded. */
void base64url_encode(struct buf *out, const char *text);

/* Takes the standard alphabet, and skips line ends. False if there is anything else. */
bool base64_decode(const char *text, struct buf *out);
