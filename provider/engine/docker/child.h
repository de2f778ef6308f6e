/* Programs that run on the host for the engine's sake: ssh and credential helpers. */
#pragma once

/*
 * Starts `argv`, found by PATH, in a session of its own, with `socket` as its standard input and
 * output and `errors` as its standard error. Both stay the caller's. It is reaped when it ends.
 */
int child_start(const char *const *argv, int socket, int errors);
