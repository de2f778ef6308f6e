/* The daemon's log, whose recent lines are also what `.log` reads. Any thread may call. */
#pragma once

#include "provider/base/buf.h"

/* From now on lines go to syslog instead of standard error. */
void log_to_syslog(void);

/*
 * Logs one line about `subject`, a workspace's name or NULL. Control characters are escaped, so
 * the line may quote a user or a container. Never pass command text, `env` values or credentials.
 */
void log_line(const char *subject, const char *format, ...) PRINTF(2, 3);

/* Appends the recent lines, oldest first. */
void log_recent(struct buf *out);

/* Appends `text` with its control characters escaped. */
void log_escape(struct buf *line, const char *text);
