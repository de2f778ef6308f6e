#include "provider/base/symlink.h"

#include "provider/base/layout.h"
#include "provider/base/path.h"

#include <stdbool.h>
#include <string.h>

#define INSIDE "/workspace"
#define OUTSIDE "/.outside"
#define ABOVE "/.above/"

/* Dots are escaped so that programs which tidy paths as text stay inside too. */
#define ESCAPED_UP "%2E%2E"
#define ESCAPED_PERCENT "%25"

static bool is_component(const char *at, size_t size, const char *name)
{
    return size == strlen(name) && memcmp(at, name, size) == 0;
}

/* A path as some steps up and then some steps down. */
struct route {
    uint32_t ups;
    struct buf down; /* "/a/b" */
    bool turns_back; /* it had a step up after a step down */
};

static void route_free(struct route *route)
{
    buf_free(&route->down);
}

static struct route route_of(const char *path)
{
    struct route route = {0};
    for (size_t size; *path; path += size + (path[size] == '/')) {
        size = strcspn(path, "/");
        if (size == 0 || is_component(path, size, "."))
            continue;
        if (!is_component(path, size, "..")) {
            buf_puts(&route.down, "/");
            buf_append(&route.down, path, size);
        } else if (route.down.size == 0) {
            route.ups++;
        } else {
            const char *slash = memrchr(route.down.data, '/', route.down.size);
            route.down.size = (size_t)(slash - route.down.data);
            route.turns_back = true;
        }
    }
    return route;
}

static void append_escaped(struct buf *out, const char *path)
{
    for (const char *at = path; *at; at++) {
        if ((at == path || at[-1] == '/') && path_beneath(at, "..")) {
            buf_puts(out, ESCAPED_UP);
            at++;
        } else if (*at == '%') {
            buf_puts(out, ESCAPED_PERCENT);
        } else {
            buf_append(out, at, 1);
        }
    }
}

static void append_unescaped(struct buf *out, const char *path)
{
    while (*path) {
        if (strncmp(path, ESCAPED_UP, strlen(ESCAPED_UP)) == 0) {
            buf_puts(out, "..");
            path += strlen(ESCAPED_UP);
        } else {
            buf_append(out, path, 1);
            bool escaped = strncmp(path, ESCAPED_PERCENT, strlen(ESCAPED_PERCENT)) == 0;
            path += escaped ? strlen(ESCAPED_PERCENT) : 1;
        }
    }
}

static void absolute_to_host(struct buf *out, const char *target, struct route *route,
                             const char *home)
{
    const char *as_written =
        route->ups > 0 || route->turns_back ? NULL : path_beneath(target, WORKSPACE_DIR);
    const char *inside =
        as_written ? as_written : path_beneath(buf_text(&route->down), WORKSPACE_DIR);
    buf_printf(out, "%s%s", home, inside ? INSIDE : OUTSIDE);
    if (inside)
        buf_puts(out, inside);
    else
        append_escaped(out, target);
}

static void dangle_above(struct buf *out, const char *target, const char *home)
{
    buf_printf(out, "%s" ABOVE, home);
    append_escaped(out, target);
}

void symlink_to_host(struct buf *out, const char *target, uint32_t depth, const char *home)
{
    CLEANUP(route_free) struct route route = route_of(target);
    if (target[0] == '/') {
        absolute_to_host(out, target, &route, home);
    } else if (route.ups > depth) {
        dangle_above(out, target, home);
    } else if (!route.turns_back) {
        buf_puts(out, target);
    } else {
        for (uint32_t i = 0; i < route.ups; i++)
            buf_puts(out, "../");
        buf_puts(out, route.down.size > 0 ? buf_text(&route.down) + 1 : ".");
    }
}

void symlink_alone_to_host(struct buf *out, const char *target, const char *home)
{
    if (target[0] == '/')
        symlink_to_host(out, target, 0, home);
    else
        dangle_above(out, target, home);
}

void symlink_to_container(struct buf *out, const char *target, const char *mount_path)
{
    const char *in_mount = path_beneath(target, mount_path);
    const char *in_home = in_mount && *in_mount ? strchrnul(in_mount + 1, '/') : "";
    const char *rest;
    if ((rest = path_beneath(in_home, INSIDE)))
        buf_printf(out, WORKSPACE_DIR "%s", rest);
    else if ((rest = path_beneath(in_home, OUTSIDE)) && *rest)
        append_unescaped(out, rest);
    else if (strncmp(in_home, ABOVE, strlen(ABOVE)) == 0 && in_home[strlen(ABOVE)])
        append_unescaped(out, in_home + strlen(ABOVE));
    else
        buf_puts(out, target);
}
