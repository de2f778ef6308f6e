#include "provider/base/typed.h"

#include <string.h>

size_t typed_bom_size(const char *text, size_t size)
{
    return size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

char *typed_normalize(char *text)
{
    text += typed_bom_size(text, strlen(text));
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (in[0] != '\r' || (in[1] != '\n' && in[1] != '\0'))
            *out++ = *in;
    }
    *out = '\0';
    return text;
}

char *typed_trim(char *text)
{
    text += typed_bom_size(text, strlen(text));
    text += strspn(text, TYPED_SPACES);
    size_t size = strlen(text);
    while (size > 0 && strchr(TYPED_SPACES, text[size - 1]))
        size--;
    text[size] = '\0';
    return text;
}
