#include "ctl/cli/host.h"

#include "provider/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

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
    error = read_all(output, SIZE_MAX, out);
    if (error < 0)
        return error;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
