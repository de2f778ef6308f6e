/* Programs that run on the host for the engine's sake: ssh and credential helpers. */
#pragma once

/*
 * Starts `argv`, found by PATH, in a session of its own. Its standard input and output are the far
 * end of the socket that is returned, and its standard error is `errors`. It is reaped when it
 * ends.
 */
int child_start(const char *const *argv, int errors);
