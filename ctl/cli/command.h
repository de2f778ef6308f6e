/* sbxctl's commands. Each is a `struct command` in a source file of its own. */
#pragma once

#include "provider/base/buf.h"
#include "provider/base/cause.h"

#include <getopt.h>
#include <stdbool.h>

/* A command line, once parsed. Each command uses the members of its own options. */
struct invocation {
    const char *mount, *workspace, *job;
    const char *git_url;
    struct buf env;      /* KEY=VALUE, each ended by a NUL */
    struct buf settings; /* likewise, the values of -o */
    bool ensure, follow, git, ignore_missing, json, messages, quiet, terminal;
    char **words; /* what follows the options, ended by NULL */
    int count;
};

struct command {
    const char *name;
    const char *summary;
    const char *help;

    /* The options that it takes besides -m and -h, by their codes in main.c's table. */
    const char *options;
    int min_words, max_words;
    const char *needs; /* what the words are, for when there are too few */

    /* Its words are another program's, as is its exit code. */
    bool runs_program;

    /* Returns an exit code, or a negative errno whose cause is then printed. */
    int (*perform)(const struct invocation *call, struct cause *why);
};

extern const struct command copy_command;
extern const struct command doctor_command;
extern const struct command list_command;
extern const struct command logs_command;
extern const struct command new_command;
extern const struct command remove_command;
extern const struct command run_command;
extern const struct command shell_command;

/* Prints one line on standard error, with its control characters escaped. */
void complain(const char *text);

/* The same for "cannot `action` `path`", and what a negative errno means. */
void complain_of(const char *action, const char *path, int error);

#define HELP_WORKSPACE \
    "  -w, --workspace NAME  the workspace, or a path in one [the current directory's]\n"
#define HELP_COMMON                                                                      \
    "  -m, --mount DIR       the mount [the current directory's, $SBXFS_MOUNT, or the\n" \
    "                        only one]\n"                                                \
    "  -h, --help            show this\n"
