#include "provider/transport/agent/direct.h"

#include "provider/base/alloc.h"

#include <errno.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/syscall.h>

struct direct {
    struct stream stream;
    struct stream *relayed; /* the agent exits when this closes */
};

/* The agent may have kept the socket and can clear O_NONBLOCK on it, hence MSG_DONTWAIT. */
static ssize_t direct_send(struct stream *stream, const void *data, size_t size)
{
    ssize_t sent = send(stream->fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent < 0 ? -errno : sent;
}

static ssize_t direct_receive(struct stream *stream, void *data, size_t size, enum channel *channel)
{
    *channel = CHANNEL_STDOUT;
    ssize_t got = recv(stream->fd, data, size, MSG_DONTWAIT);
    return got < 0 ? -errno : got;
}

static void direct_destroy(struct stream *stream)
{
    struct direct *direct = CONTAINER_OF(stream, struct direct, stream);
    if (direct->relayed)
        direct->relayed->ops->destroy(direct->relayed);
    close(stream->fd);
    free(direct);
}

struct stream *direct_stream(int fd, struct stream *relayed)
{
    static const struct stream_ops ops = {
        .send = direct_send,
        .receive = direct_receive,
        .destroy = direct_destroy,
    };
    struct direct *direct = NEW(struct direct);
    direct->stream = (struct stream){&ops, fd};
    direct->relayed = relayed;
    return &direct->stream;
}

static bool has_option(int fd, int option, int expected)
{
    int value;
    socklen_t size = sizeof value;
    return getsockopt(fd, SOL_SOCKET, option, &value, &size) == 0 && value == expected;
}

/* One end of a socket pair has a peer with no address. Any other would lend our name to it. */
static bool is_socket_pair(int fd)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    return has_option(fd, SO_DOMAIN, AF_UNIX) && has_option(fd, SO_TYPE, SOCK_STREAM) &&
           getpeername(fd, (struct sockaddr *)&peer, &size) == 0 && size == sizeof(sa_family_t);
}

struct stream *direct_upgrade(struct stream *relayed, uint32_t fd)
{
    autoclose int process = relayed->ops->pidfd(relayed);
    autoclose int taken = process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, fd, 0);
    if (taken < 0 || !is_socket_pair(taken))
        return relayed;
    return direct_stream(take_fd(&taken), relayed);
}
