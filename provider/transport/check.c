#include "provider/transport/check.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>

static bool is_absent_or_sane(const struct attr *attr)
{
    return attr->mode == 0 || attr_is_sane(attr);
}

static bool is_absent_or_directory(const struct attr *attr)
{
    return attr->mode == 0 || (attr_is_sane(attr) && S_ISDIR(attr->mode));
}

static bool is_listing(const struct reply *reply)
{
    struct cursor in = {.rest = reply->data};
    struct entry entry;
    while (wire_get_entry(&in, &entry))
        continue;

    /* An empty page that is not the last would let a listing go on for ever at no cost. */
    return !in.bad && S_ISDIR(reply->attr.mode) && (reply->data.size > 0 || reply->value == 0);
}

static bool is_link_target(struct bytes data)
{
    return data.size > 0 && data.size < PATH_MAX && !memchr(data.data, '\0', data.size);
}

static bool fits_operation(const struct expectation *expected, const struct reply *reply)
{
    struct cursor in = {.rest = reply->data};
    switch (expected->op) {
    case OP_LIST:
        return is_listing(reply);
    case OP_READLINK:
        return is_link_target(reply->data);
    case OP_OPEN:
        return S_ISREG(reply->attr.mode) && reply->data.size <= expected->length;
    case OP_READ:
    case OP_OUTPUT:
    case OP_RECEIVE:
        return reply->data.size <= expected->length;
    case OP_SEND:
        return reply->data.size == 0;
    case OP_WRITE:
        return reply->value <= expected->data_size;
    case OP_SEEK:
        return reply->value <= INT64_MAX;
    case OP_STATFS:
        return wire_get_space(&in, &(struct space){0});
    case OP_LOCK:
        return reply->data.size == 0 || wire_get_lock_range(&in, &(struct lock_range){0});
    case OP_RUN:
        return reply->value < PROCESS_RUNNING;
    case OP_FEED:
    case OP_FINISH:
    case OP_STATE:
    case OP_WAIT:
        return reply->value <= PROCESS_NEW;
    default:
        return true;
    }
}

bool reply_is_plausible(const struct expectation *expected, const struct reply *reply)
{
    if (reply->error != 0)
        return reply->error < 0;
    return (reply->attr.mode != 0 || !op_has(expected->op, TRAIT_ATTR)) &&
           is_absent_or_sane(&reply->attr) && is_absent_or_directory(&reply->dir_attr) &&
           is_absent_or_directory(&reply->to_attr) && reply->data.size <= WIRE_DATA_MAX &&
           fits_operation(expected, reply);
}
