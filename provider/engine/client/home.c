#include "provider/engine/client/home.h"

#include "provider/base/alloc.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>

enum {
    CONFIG_MAX_SIZE = 4 * 1024 * 1024,
};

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

int read_file(const char *path, struct buf *content)
{
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    while (content->size <= CONFIG_MAX_SIZE) {
        ssize_t size = read(fd, buf_reserve(content, 4096), 4096);
        if (size <= 0)
            return size < 0 ? -errno : 0;
        content->size += (size_t)size;
    }
    return -EFBIG;
}
