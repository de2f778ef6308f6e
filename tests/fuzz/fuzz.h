/* What the libFuzzer targets share. Each checks properties of the results, besides surviving. */
#pragma once

#include "provider/base/alloc.h"
#include "provider/base/buf.h"

#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Takes up to `size` bytes from the head of the input. */
static inline struct bytes take(struct bytes *input, size_t size)
{
    struct bytes taken = {input->data, MIN(size, input->size)};
    *input = (struct bytes){(const char *)input->data + taken.size, input->size - taken.size};
    return taken;
}

/* 0 at the end of the input. */
static inline uint8_t take_byte(struct bytes *input)
{
    struct bytes taken = take(input, 1);
    return taken.size > 0 ? *(const uint8_t *)taken.data : 0;
}

static inline bool are_equal(struct bytes a, struct bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

/* What the kernel may be given as an entry of a directory. */
static inline bool is_entry_name(const char *name)
{
    return name[0] != '\0' && strlen(name) <= NAME_MAX && !strchr(name, '/') &&
           strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}
