/* sbxctl rm. */
#include "ctl/cli/command.h"
#include "ctl/cli/target.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

static int destroy(const struct invocation *call, const char *word, struct cause *why)
{
    autotarget struct target target = {0};
    int error = target_find(&target, call->mount, word, why);
    if (error < 0)
        return error == -ENOENT && call->ignore_missing ? 0 : error;

    /* Whoever names a file must not lose the workspace that holds it. */
    if (*target.rest && strcmp(word, target.name) != 0)
        return fail(why, -EINVAL, "%s is inside a workspace; to destroy all of that, name it: %s",
                    word, target.name);
    error = target_write(&target, "status", "destroy\n");
    return error < 0 ? target_explain(&target, error, "destroy it", why) : 0;
}

static int destroy_all(const struct invocation *call, struct cause *why)
{
    int code = EXIT_SUCCESS;
    for (char **word = call->words; *word; word++) {
        if (destroy(call, *word, why) < 0) {
            complain(why->text);
            code = EXIT_FAILURE;
        }
    }
    return code;
}

const struct command remove_command = {
    .name = "rm",
    .summary = "destroy workspaces, with their files",
    .help = "Usage: sbxctl rm [OPTION]... NAME...\n"
            "\n"
            "Destroys each workspace at once, in any state: its container, its processes and\n"
            "its files. It does not ask first. One failure does not stop the rest.\n"
            "\n"
            "      --ignore-missing  pass over a NAME that does not exist\n" HELP_COMMON,
    .options = "I",
    .min_words = 1,
    .max_words = INT_MAX,
    .needs = "a workspace's name",
    .perform = destroy_all,
};
