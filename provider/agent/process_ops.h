/* The operations on processes. See ops.h for the form of a row. */
#pragma once

/*
 * RUN  args (argv, each ended by a NUL), env (KEY=VALUE, likewise), data (standard input),
 *      length (time limit in ms) -> value (exit status, 128+N after signal N), data (stdout and
 *      stderr, cut at WIRE_DATA_MAX). Runs in /workspace. ETIMEDOUT at the limit, ENOENT if there
 *      is no such program.
 */
#define PROCESS_OPS(X) X(RUN, run, 0)
