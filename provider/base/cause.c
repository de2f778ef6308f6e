#include "provider/base/cause.h"

#include <stdarg.h>
#include <stdio.h>

int fail(struct cause *why, int error, const char *format, ...)
{
    struct cause cause;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);
    *why = cause;
    return error;
}
