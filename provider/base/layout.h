/* Where things are inside every container. */
#pragma once

#define WORKSPACE_DIR "/workspace"
#define HOME_DIR "/home/sandbox"
#define CACHE_DIR "/cache"

/* sbxfs's own files: command output, jobs and the deadline's copy. It is on the home volume. */
#define PRIVATE_DIR HOME_DIR "/.sbxfs"
