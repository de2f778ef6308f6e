#include "ctl/cli/host.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum {
    READ_SIZE = 16 * 1024,
};

int host_read_all(int fd, struct buf *out)
{
    ssize_t got;
    while ((got = TEMP_FAILURE_RETRY(read(fd, buf_reserve(out, READ_SIZE), READ_SIZE))) > 0)
        out->size += (size_t)got;
    return got < 0 ? -errno : 0;
}

int host_write_all(int fd, struct bytes data)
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

/* Files in memory rather than pipes, which a daemon that the program starts would hold open. */
int host_run(const char *const *argv, const char *input, int heard, struct buf *out)
{
    autoclose int in = memfd_create("input", MFD_CLOEXEC);
    autoclose int output = memfd_create("output", MFD_CLOEXEC);
    if (in < 0 || output < 0 || pwrite(in, input, strlen(input), 0) < 0)
        return -errno;

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output, heard);
    pid_t pid;
    int error = posix_spawnp(&pid, argv[0], &actions, NULL, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        return -error;

    int status;
    if (waitpid(pid, &status, 0) < 0 || lseek(output, 0, SEEK_SET) < 0)
        return -errno;
    error = host_read_all(output, out);
    if (error < 0)
        return error;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
