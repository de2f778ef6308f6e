#include "provider/base/base64.h"

#include <string.h>

#define BASE64_COMMON "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

void base64url_encode(struct buf *out, const char *text)
{
    static const char digits[] = BASE64_COMMON "-_";
    for (size_t size = strlen(text), at = 0; at < size; at += 3) {
        uint32_t group = 0;
        for (size_t i = at; i < at + 3; i++)
            group = group << 8 | (i < size ? (unsigned char)text[i] : 0);
        for (size_t i = 0; i < 4; i++)
            buf_append(out, at + i <= size ? &digits[group >> (18 - 6 * i) & 63] : "=", 1);
    }
}

static bool decode(const char *digits, const char *text, struct buf *out)
{
    uint32_t pending = 0;
    unsigned bits = 0;
    for (; *text && *text != '='; text++) {
        const char *digit = strchr(digits, *text);
        if (*text == '\r' || *text == '\n')
            continue;
        if (!digit)
            return false;
        pending = pending << 6 | (uint32_t)(digit - digits);
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            buf_append(out, &(uint8_t){(uint8_t)(pending >> bits)}, 1);
        }
    }
    return true;
}

bool base64_decode(const char *text, struct buf *out)
{
    return decode(BASE64_COMMON "+/", text, out);
}

bool base64url_decode(const char *text, struct buf *out)
{
    return decode(BASE64_COMMON "-_", text, out);
}
