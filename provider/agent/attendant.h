/*
 * An attendant is the helper (child.h) that looks after a conduit's program. The program's data
 * never passes through it. It has a socket to the agent, on which it reads a byte for each signal
 * to pass on, and writes OUTLET_EXIT. When that socket closes, it ends a program that still runs.
 */
#pragma once

#include "provider/agent/ops.h"

/* The agent's descriptors, each non-blocking or -1. */
struct program_ends {
    int input;
    int outlets[OUTLET_COUNT];
};

/* Starts the program of a SPAWN. Returns 0 with `ends` filled, or a negative errno. */
int attendant_start(const struct request *spawn, struct program_ends *ends);

/* Gives a terminal the size that a SPAWN or STEER names. */
int attendant_resize(int terminal, const struct request *request);
