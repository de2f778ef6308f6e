/* Running a static program of our own in a container, whatever its image. */
#pragma once

#include "provider/base/layout.h"

/*
 * A script for `sh -c` that reads $1 bytes from its input and runs them with `arguments`, in which
 * $program is the file, for the program to unlink.
 *
 * The copy goes in the first directory that will hold one as large, since /tmp may be full. A file
 * that cannot run there would be taken for a script by some shells, but none gets past its first
 * line.
 */
#define LOADER(name, arguments)                                       \
    "for dir in /tmp " HOME_DIR " /dev /dev/shm; do "                 \
    "  program=$dir/.sbxfs-" name ".$$; "                             \
    "  head -c \"$1\" /dev/zero 2>/dev/null >\"$program\" && break; " \
    "  rm -f \"$program\"; "                                          \
    "done; "                                                          \
    "head -c \"$1\" 1<>\"$program\" && chmod 700 \"$program\" && "    \
    "exec \"$program\" " arguments "; "                               \
    "status=$?; rm -f \"$program\"; exit $status"
