/* What the files that hold one value share. */
#pragma once

#include "ctl/ctl.h"

#include <cJSON.h>

/*
 * Returns the trimmed value of a write. A blank one, which is how a shell delivers a blank line,
 * changes nothing: the request is then ended and the result is NULL.
 */
const char *ctl_take_value(char *text, struct ctl_request *request);

/*
 * Refuses lines that did not parse. If they end within a quote, later writes on that descriptor are
 * refused unread: they are pieces of a value, perhaps a secret, and must not pass for lines.
 */
void ctl_refuse_lines(struct ctl_request *request, const char *text, int error, struct cause *why);

/* Appends the JSON and a newline, and frees it. */
void ctl_show_json(cJSON *json, struct buf *out);

/* The word that `status` reads. */
const char *ctl_status_word(const struct workspace *workspace);

/* How much of a stray text may be logged. The rest could be a command or a secret. */
int ctl_first_word_size(const char *text);
