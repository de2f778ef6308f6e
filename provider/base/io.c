#include "provider/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>

enum {
    READ_SIZE = 16 * 1024,
    FILE_MAX_SIZE = 4 * 1024 * 1024,
};

int read_all(int fd, size_t limit, struct buf *out)
{
    while (out->size <= limit) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buf_reserve(out, READ_SIZE), READ_SIZE));
        if (got <= 0)
            return got < 0 ? -errno : 0;
        out->size += (size_t)got;
    }
    return -EFBIG;
}

int read_file(const char *path, struct buf *out)
{
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : read_all(fd, FILE_MAX_SIZE, out);
}

int write_all(int fd, struct bytes data)
{
    for (size_t done = 0; done < data.size;) {
        ssize_t written = write(fd, (const char *)data.data + done, data.size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN && (fcntl(fd, F_GETFL) & O_NONBLOCK))
            poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
        else
            return -errno;
    }
    return 0;
}
