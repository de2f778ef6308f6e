/* Every setting, declared once in a table that drives `-o`, `create`, `--help` and `.ctl`. */
#pragma once

#include "provider/engine/engine.h"

#include <cJSON.h>
#include <stdio.h>

struct settings {
    /* For one workspace. */
    char *shell;
    msec_t timeout;
    uint64_t max_output;
    uint32_t run_as_uid, run_as_gid;

    /* For the mount. */
    uint32_t uid, gid; /* whom the workspace's user appears as; by default, who mounted */
    bool trust, allow_other, ro;
};

/* Fills in the defaults. */
void settings_init(struct settings *settings);
void settings_clear(struct settings *settings);

/* Applies the argument of one `-o`: settings separated by commas. */
int settings_apply_options(struct settings *settings, const char *options, struct cause *why);

/* Checks the settings against one another, once all are applied. */
int settings_check(const struct settings *settings, struct cause *why);

/* The part of `--help` that lists them. */
void settings_print_help(FILE *out);
