#include "provider/base/buf.h"

#include "provider/base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

void buf_free(struct buf *buf)
{
    free(buf->memory);
    *buf = (struct buf){0};
}

char *buf_reserve(struct buf *buf, size_t size)
{
    size_t consumed = buf->memory ? (size_t)(buf->data - buf->memory) : 0;
    if (buf->memory && consumed + buf->size + size <= buf->capacity)
        return buf->data + buf->size;

    if (consumed > 0)
        memmove(buf->memory, buf->data, buf->size);
    if (!buf->memory || buf->size + size > buf->capacity) {
        buf->capacity = MAX(buf->size + size, buf->capacity + buf->capacity / 2 + 64);
        buf->memory = xrealloc(buf->memory, buf->capacity);
    }
    buf->data = buf->memory;
    return buf->data + buf->size;
}

void buf_append(struct buf *buf, const void *data, size_t size)
{
    if (size == 0)
        return;
    memcpy(buf_reserve(buf, size), data, size);
    buf->size += size;
}

void buf_puts(struct buf *buf, const char *text)
{
    buf_append(buf, text, strlen(text));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    buf_append(buf, text, (size_t)length);
    free(text);
}

void buf_quote(struct buf *buf, const void *data, size_t size)
{
    buf_puts(buf, "'");
    for (const char *byte = data; size > 0; byte++, size--) {
        if (*byte == '\'')
            buf_puts(buf, "'\\''");
        else
            buf_append(buf, byte, 1);
    }
    buf_puts(buf, "'");
}

void buf_consume(struct buf *buf, size_t size)
{
    buf->size -= size;
    buf->data = buf->size > 0 ? buf->data + size : buf->memory;
}

const char *buf_text(struct buf *buf)
{
    *buf_reserve(buf, 1) = '\0';
    return buf->data;
}
