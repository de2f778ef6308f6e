/*
 * Quantities with units. The parsers take trimmed text in any letter case, and return -EINVAL for
 * what is unclear and -ERANGE for what is too large.
 */
#pragma once

#include "provider/base/buf.h"
#include "provider/base/cause.h"
#include "provider/base/clock.h"

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)
#define TIB ((uint64_t)1 << 40)

#define DURATION_MAX (36525 * DAY)

/* "90s", "1.5h", "1d12h", "2 hours", a bare number of seconds, or "never". */
int parse_duration(const char *text, msec_t *duration, struct cause *why);

/* "512M", "512Mi", "512MB", "512MiB" or a bare number of bytes. Every unit is a power of 1024. */
int parse_size(const char *text, uint64_t *bytes, struct cause *why);

/* "1.5" or "500m". */
int parse_cpus(const char *text, uint32_t *millicpus, struct cause *why);

/* Decimal digits and nothing else. */
int parse_count(const char *text, uint32_t *count, struct cause *why);

/* Each appends a short form that its parser reads back exactly. */
void format_duration(struct buf *out, msec_t duration);
void format_size(struct buf *out, uint64_t bytes);
