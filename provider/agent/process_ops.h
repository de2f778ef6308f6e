/* The operations on processes. See ops.h for the form of a row. */
#pragma once

/*
 * A shell runs the commands that it is fed, in order, and ends with the first that ends non-zero.
 * It starts in /workspace, in a process group of its own. It serves either one open of `exec` or
 * a job. To "end" it is to send TERM to its group, and KILL to what is left KILL_DELAY_MS later.
 *
 * Beneath PRIVATE_DIR, where AREA_PRIVATE's file operations find them:
 *
 *   output                    stdout and stderr of the `exec` shell that started last
 *   jobs/NAME/                a job; the host makes it, and jobs/, with MAKE
 *   jobs/NAME/stdout, stderr  there once it has started
 *
 * Each START puts a new file at `output`, so an earlier shell's output takes no room once that
 * shell is dropped. All other names are the back end's. Both back ends keep the exit code in a
 * file `exit` beside the output: empty, then the number and a newline.
 *
 * A "state" is an exit code (128+N after signal N) or a process_state.
 *
 * RUN     args (argv, each ended by a NUL), env (KEY=VALUE, likewise), data (standard input),
 *         length (time limit in ms) -> value (exit status, 128+N after signal N), data (stdout and
 *         stderr, cut at WIRE_DATA_MAX). Runs in /workspace. ETIMEDOUT at the limit, ENOENT if
 *         there is no such program. CANCEL kills it.
 *
 * On a shell, by `handle`. One that is not known is EBADF. The first FEED is sent right behind
 * START; otherwise a shell has one FEED or FINISH under way at most. The host never cancels them.
 * Their `length` is for the host's transport: the ms after which an answer is due, or 0.
 *
 * START   handle (chosen by the caller), at.dir ("jobs/NAME" for a job, else empty), args (the
 *         program, ended by a NUL), env, length (max_output), offset (time limit of each FEED and
 *         of FINISH in ms; 0 for none). EBUSY if the job has started before, ENOENT if it does not
 *         exist. Commands read /dev/null, or in a job what INPUT sends.
 * FEED    handle, data (one complete command, which ends in a newline and holds no NUL) -> value
 *         (state: PROCESS_RUNNING if it ended with 0 and the shell lives on). Answered when the
 *         command has ended and its output is in the file. At the time limit the shell is ended
 *         with EXIT_TIMED_OUT, and then the answer is ETIMEDOUT; past max_output, with
 *         EXIT_TOO_MUCH_OUTPUT and EFBIG. Once the shell is over, every FEED gets the same answer.
 *         In a job it is answered, with the state, as soon as the command is queued in the
 *         container; E2BIG if JOB_QUEUE_MAX bytes are waiting.
 * FINISH  handle -> as FEED. No command follows: answered when the shell has exited. What it left
 *         in the background lives on. Not sent for a job.
 * OUTPUT  handle, offset, length -> data (of this shell's own output; short only at its end),
 *         value (with a length of 0, the output's size). Also while a command runs, and after the
 *         shell is over. Not sent for a job.
 * DROP    handle. Forgets it, as the loss of the back end does. No command follows. A shell
 *         that is running a command is ended, unless it is a job's: a job goes on through its
 *         queue. A FEED or FINISH under way fails with EINTR, best when the exit code is there.
 *
 * On a job, by `at.dir`, whichever connection started it. ENOENT if it does not exist. To one kind
 * of back end, a job that the other kind is still running may seem to have vanished.
 *
 * STATE   -> value (state). With `at.dir` empty, of the `exec` shell that started last. One that
 *         vanished, as in a stop of the container, has EXIT_VANISHED.
 * WAIT    -> value (state), as soon as that is not PROCESS_RUNNING. It can be cancelled.
 * SIGNAL  mode (the signal's number), for the process group. ESRCH if it has not started; nothing
 *         happens if it is gone.
 * INPUT   data, flags (INPUT_END closes standard input after it). Answered when the pipe has taken
 *         it all, and can be cancelled. ESRCH if it has not started; EPIPE once it is closed or
 *         the job has exited.
 * FORGET  Kills the process group and removes the directory.
 */
#define PROCESS_OPS(X)             \
    X(RUN, run, TRAIT_CHANGES)     \
    X(START, start, 0)             \
    X(FEED, feed, TRAIT_CHANGES)   \
    X(FINISH, finish, 0)           \
    X(OUTPUT, output, 0)           \
    X(DROP, drop, 0)               \
    X(STATE, state, 0)             \
    X(WAIT, wait, 0)               \
    X(SIGNAL, signal, 0)           \
    X(INPUT, input, TRAIT_CHANGES) \
    X(FORGET, forget, 0)

#define JOBS_DIR "jobs"
#define OUTPUT_FILE "output"
#define STDOUT_FILE "stdout"
#define STDERR_FILE "stderr"
#define EXIT_FILE "exit"

enum process_state {
    PROCESS_RUNNING = 256,
    PROCESS_NEW, /* nothing has started there yet */
};

enum {
    EXIT_TIMED_OUT = 124,
    EXIT_VANISHED = 137,        /* as after SIGKILL */
    EXIT_TOO_MUCH_OUTPUT = 153, /* as after SIGXFSZ */
};

enum {
    INPUT_END = 1 << 0,
};

enum {
    KILL_DELAY_MS = 5000,
    JOB_QUEUE_MAX = 4 * 1024 * 1024,
};
