/* The programs that carry out a copy. What they have to say goes to standard error. */
#pragma once

#include "ctl/cli/target.h"

/* busybox's tar must understand what is asked of the one inside. */
#define TAR_INSIDE(dir, ...) \
    ((const char *const[]){"/proc/self/exe", "run", "-w", (dir), "tar", __VA_ARGS__, NULL})
#define TAR_HERE(dir, ...) \
    ((const char *const[]){"tar", "--no-unquote", "-C", (dir), __VA_ARGS__, NULL})

/* Between these two, a signal ends only the programs. The second then has it end this process. */
void pipeline_catch_signals(void);
void pipeline_yield_to_signal(void);

/* Runs `packer <input | unpacker`, one of them in the target. -EIO unless both succeed. */
int pipeline_tar(const struct target *target, const char *const *packer, int input,
                 const char *const *unpacker, struct cause *why);

/* Makes `place` a copy of `source` with cp, which is to preserve what `kept` says. */
int pipeline_cp(const char *source, const char *place, const char *kept, struct cause *why);
