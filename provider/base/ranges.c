#include "provider/base/ranges.h"

#include "provider/base/alloc.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

const char *const special_ranges[] = {
    "0.0.0.0/8",        /* this network */
    "10.0.0.0/8",       /* private */
    "100.64.0.0/10",    /* carrier-grade NAT, and many VPNs */
    "127.0.0.0/8",      /* loopback */
    "168.63.129.16/32", /* Azure's host agent */
    "169.254.0.0/16",   /* link-local, with most clouds' metadata */
    "172.16.0.0/12",    /* private */
    "192.0.0.0/24",     /* protocol assignments */
    "192.0.2.0/24",     /* documentation */
    "192.88.99.0/24",   /* 6to4 relays */
    "192.168.0.0/16",   /* private */
    "198.18.0.0/15",    /* benchmarks */
    "198.51.100.0/24",  /* documentation */
    "203.0.113.0/24",   /* documentation */
    "224.0.0.0/3",      /* multicast, reserved and broadcast */
    "::/3",             /* loopback, and IPv4 mapped or translated */
    "2001::/23",        /* protocol assignments, with Teredo */
    "2001:db8::/32",    /* documentation */
    "2002::/16",        /* 6to4 */
    "3fff::/20",        /* documentation */
    "4000::/2",         /* reserved */
    "8000::/1",         /* reserved, unique local, link-local and multicast */
    NULL,
};

size_t range_size(const struct range *range)
{
    return range->family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

uint8_t range_mask(const struct range *range, size_t index)
{
    if (range->bits <= 8 * index)
        return 0;
    size_t bits = range->bits - 8 * index;
    return (uint8_t)(bits >= 8 ? 0xffU : 0xff00U >> bits);
}

bool range_parse(const char *text, struct range *range)
{
    const char *slash = strchrnul(text, '/');
    autofree char *address = xmemdup(text, (size_t)(slash - text));
    struct range parsed = {.family = strchr(address, ':') ? AF_INET6 : AF_INET};
    if (inet_pton(parsed.family, address, parsed.address) != 1)
        return false;

    parsed.bits = 8 * (unsigned)range_size(&parsed);
    if (*slash) {
        size_t digits = strspn(slash + 1, "0123456789");
        unsigned long bits = strtoul(slash + 1, NULL, 10);
        if (digits == 0 || slash[1 + digits] || bits > parsed.bits)
            return false;
        parsed.bits = (unsigned)bits;
    }
    for (size_t i = 0; i < sizeof parsed.address; i++)
        parsed.address[i] &= range_mask(&parsed, i);
    *range = parsed;
    return true;
}

struct range_text range_format(const struct range *range)
{
    char address[INET6_ADDRSTRLEN] = "";
    struct range_text formatted;
    inet_ntop(range->family, range->address, address, sizeof address);
    snprintf(formatted.text, sizeof formatted.text, "%s/%u", address, (uint8_t)range->bits);
    return formatted;
}

bool range_contains(const struct range *outer, const struct range *inner)
{
    for (size_t i = 0; i < sizeof outer->address; i++) {
        if ((inner->address[i] & range_mask(outer, i)) != outer->address[i])
            return false;
    }
    return outer->family == inner->family && outer->bits <= inner->bits;
}

bool range_is_special(const struct range *range)
{
    struct range special;
    for (const char *const *text = special_ranges; *text; text++) {
        if (range_parse(*text, &special) && range_contains(&special, range))
            return true;
    }
    return false;
}
