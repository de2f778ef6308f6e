/* Deadlines as people write them, and times as sbxfs shows them. */
#pragma once

#include "provider/base/buf.h"
#include "provider/base/cause.h"
#include "provider/base/clock.h"

enum deadline_kind {
    DEADLINE_IN,    /* that long from now */
    DEADLINE_LATER, /* that long after the present deadline */
    DEADLINE_AT,
};

/* What was asked for, which means a time only once "now" is known. */
struct deadline {
    enum deadline_kind kind;
    msec_t value; /* or NEVER */
};

/*
 * Takes trimmed text: a duration, "+" and a duration, an ISO 8601 date with an optional time and
 * zone, a Unix time with or without "@", "now" or "never". -EINVAL if it is unclear.
 */
int parse_deadline(const char *text, struct deadline *deadline, struct cause *why);

/* Gives whole seconds or NEVER. -ERANGE for a time in the past. */
int deadline_resolve(struct deadline deadline, msec_t now, msec_t present, msec_t *time,
                     struct cause *why);

/* Appends a form that parse_deadline() reads back. */
void format_deadline(struct buf *out, struct deadline deadline);

struct time_text {
    char text[32];
};

/* As "2027-01-08T09:30:00Z" or "never". */
struct time_text format_time(msec_t time);
