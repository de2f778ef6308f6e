/*
 * Sets of variables, held as KEY=VALUE strings that are each ended by a NUL (see words_next()).
 * Values are secrets, so causes never quote the text.
 */
#pragma once

#include "provider/base/buf.h"
#include "provider/base/cause.h"

enum {
    ENV_SIZE_MAX = 120 * 1024, /* Linux takes no single variable over 128 KiB */
};

/* Sets one KEY=VALUE. -EINVAL for a bad name; -E2BIG past ENV_SIZE_MAX. */
int env_assign(struct buf *env, const char *assignment, struct cause *why);

/*
 * Applies the lines of a .env file: assignments with an optional `export` and quotes, `unset`
 * lines and comments. `text` has been through typed_normalize(). On failure nothing changes.
 */
int env_apply_dotenv(struct buf *env, const char *text, struct cause *why);
