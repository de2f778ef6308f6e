/* The user's own files, which say where an engine is and how to log in. */
#pragma once

#include "provider/base/io.h"

/* Valid until the next call. Call it before other threads exist. */
const char *home_directory(void);

/* `path` as it will still be found after a change of working directory. The caller frees it. */
char *absolute_path(const char *path);
