/* Paths as text. */
#pragma once

#include <string.h>

/* What follows `prefix` in `path`, if that is a whole number of components. Otherwise NULL. */
static inline const char *path_beneath(const char *path, const char *prefix)
{
    size_t size = strlen(prefix);
    return strncmp(path, prefix, size) == 0 && (path[size] == '/' || path[size] == '\0')
               ? path + size
               : NULL;
}
