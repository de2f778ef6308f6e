/* What the files that hold one value share. */
#pragma once

#include "ctl/ctl.h"

#include <cJSON.h>

/*
 * Returns the trimmed value of a write. A blank one, which is how a shell delivers a blank line,
 * changes nothing: the request is then ended and the result is NULL.
 */
const char *ctl_take_value(char *text, struct ctl_request *request);

/* Appends the JSON and a newline, and frees it. */
void ctl_show_json(cJSON *json, struct buf *out);

/* The word that `status` reads. */
const char *ctl_status_word(const struct workspace *workspace);

/* How much of a stray text may be logged. The rest could be a command or a secret. */
int ctl_first_word_size(const char *text);
