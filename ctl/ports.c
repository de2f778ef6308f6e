/* ports: TCP forwards, a line each. */
#include "ctl/ctl.h"
#include "ctl/forwards.h"
#include "provider/base/alloc.h"
#include "provider/base/typed.h"
#include "provider/base/units.h"

#include <errno.h>
#include <string.h>

enum {
    LINES_MAX = 256, /* in one write */
    WORDS_MAX = 3,   /* in one line */
};

struct wish {
    bool closes;
    uint16_t port, host_port;
};

struct wishes {
    size_t count;
    struct wish lines[LINES_MAX];
};

static bool take_port(const char *word, uint16_t *port)
{
    uint32_t number;
    struct cause unused;
    if (parse_count(word, &number, &unused) < 0 || number == 0 || number > UINT16_MAX)
        return false;
    *port = (uint16_t)number;
    return true;
}

static bool is_loopback(const char *word)
{
    return strcmp(word, "127.0.0.1") == 0 || strcasecmp(word, "localhost") == 0;
}

/* Besides the three documented forms, it takes docker's, and a line as it reads back. */
static bool take_wish(char *line, struct wish *wish)
{
    /* With no colon, `3000 3001` could as well mean two forwards. */
    bool has_colon = strchr(line, ':');
    const char *words[WORDS_MAX + 1] = {0};
    size_t count = 0;
    while (count <= WORDS_MAX &&
           (words[count] = strtok_r(count ? NULL : line, TYPED_SPACES ":", &line)))
        count++;

    *wish = (struct wish){.closes = count == 2 && strcasecmp(words[0], "close") == 0};
    if (count == 1 || wish->closes)
        return !has_colon && take_port(words[count - 1], &wish->port);
    if (count == 2)
        return has_colon && take_port(words[0], &wish->host_port) &&
               take_port(words[1], &wish->port);
    if (count == 3 && is_loopback(words[0]))
        return take_port(words[1], &wish->host_port) && take_port(words[2], &wish->port);
    return count == 3 && is_loopback(words[1]) && take_port(words[0], &wish->port) &&
           take_port(words[2], &wish->host_port);
}

static int take_wishes(char *text, struct wishes *wishes, struct cause *why)
{
    for (char *line; (line = strsep(&text, "\n"));) {
        line = typed_trim(line);
        if (!*line)
            continue;
        if (wishes->count == LINES_MAX)
            return fail(why, -E2BIG, "one write may hold %d lines at most", LINES_MAX);
        if (!take_wish(line, &wishes->lines[wishes->count++]))
            return fail(why, -EINVAL,
                        "write lines of PORT, HOST_PORT:PORT or `close PORT`, with ports from 1 "
                        "to 65535; the host's address is always 127.0.0.1");
    }
    return 0;
}

static void conclude(struct ctl_request *request, int error, struct cause *why)
{
    free(TAKE(request->state));
    if (error)
        ctl_refuse(request->place, request, fail(why, error, "ports: %s", why->text), why);
    else
        ctl_end(request, 0);
}

static void grant(struct ctl_request *request)
{
    const struct ctl_place *place = request->place;
    const struct wishes *wishes = request->state;
    struct cause why;
    int error = 0;
    for (const struct wish *wish = wishes->lines; !error && wish < wishes->lines + wishes->count;
         wish++)
        error = wish->closes ? forwards_close(place->forwards, place->workspace, wish->port, &why)
                             : forwards_add(place->forwards, place->workspace, wish->port,
                                            wish->host_port, &why);
    conclude(request, error, &why);
}

static void probed(struct ctl_request *request, const struct reply *reply)
{
    struct cause why;
    if (reply->error == -EOPNOTSUPP) {
        conclude(request,
                 fail(&why, reply->error, "the shell transport cannot forward; use the agent"),
                 &why);
    } else if (reply->error || request->cancelled) {
        free(TAKE(request->state));
        ctl_end_reply(request, &(struct reply){.error = reply->error ? reply->error : -EINTR},
                      "forward a port");
    } else {
        grant(request);
    }
}

/* Bad text changes nothing. Otherwise the lines are carried out in turn until one fails. */
static void store(UNUSED const struct ctl_place *place, char *text, struct ctl_request *request)
{
    struct wishes *wishes = request->state = NEW(struct wishes);
    struct cause why;
    int error = take_wishes(text, wishes, &why);
    bool adds = false;
    for (size_t i = 0; i < wishes->count; i++)
        adds |= !wishes->lines[i].closes;

    if (error)
        conclude(request, error, &why);
    else if (adds) /* a forward that could never work must fail the write */
        ctl_call(request, &(struct request){.op = OP_DIAL}, CTL_WAKE, probed);
    else
        grant(request);
}

static void show(const struct ctl_place *place, struct buf *out)
{
    forwards_show(place->forwards, place->workspace, out);
}

const struct ctl_file ctl_ports_file = {.name = "ports", .show = show, .store = store};
