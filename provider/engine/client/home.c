#include "provider/engine/client/home.h"

#include "provider/base/alloc.h"

#include <pwd.h>

const char *home_directory(void)
{
    const char *home = getenv("HOME");
    if (!home || !*home) {
        const struct passwd *user = getpwuid(getuid());
        home = user ? user->pw_dir : "";
    }
    return home;
}

char *absolute_path(const char *path)
{
    autofree char *here = path[0] == '/' ? NULL : get_current_dir_name();
    return here ? xasprintf("%s/%s", here, path) : xstrdup(path);
}
