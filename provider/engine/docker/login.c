#include "provider/engine/docker/login.h"

#include "provider/base/alloc.h"
#include "provider/engine/docker/child.h"
#include "provider/engine/docker/config.h"
#include "provider/engine/docker/reference.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

/* What the CLI files Docker Hub's login under. */
#define DOCKER_HUB_SERVER "https://index.docker.io/v1/"

#define BASE64_COMMON "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

/* Long enough for someone to unlock a keyring. */
#define HELPER_TIME_LIMIT MINUTE

enum {
    HELPER_MAX_OUTPUT = 1024 * 1024,
    CANCEL_CHECK_INTERVAL = 100,
};

/* ---- Base 64 ---- */

static void append_base64url(struct buf *out, const char *text)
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

static bool decode_base64(const char *text, struct buf *out)
{
    static const char digits[] = BASE64_COMMON "+/";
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

/* ---- config.json ---- */

/* Keys may be URLs, and Docker Hub has several names. */
static char *host_of(const char *key)
{
    const char *scheme_end = strstr(key, "://");
    const char *start = scheme_end ? scheme_end + strlen("://") : key;
    autofree char *host = xmemdup(start, strcspn(start, "/"));
    bool hub = strcmp(host, "index.docker.io") == 0 || strcmp(host, "registry-1.docker.io") == 0;
    return hub ? xstrdup(DOCKER_HUB) : TAKE(host);
}

static const cJSON *entry_for(const cJSON *table, const char *server)
{
    if (!cJSON_IsObject(table))
        return NULL;
    const cJSON *entry = json_get(table, server);
    if (entry)
        return entry;
    autofree char *wanted = host_of(server);
    cJSON_ArrayForEach(entry, table) {
        autofree char *host = host_of(entry->string);
        if (strcasecmp(host, wanted) == 0)
            return entry;
    }
    return NULL;
}

static int from_entry(const cJSON *entry, cJSON *login, struct cause *why)
{
    autobuf struct buf pair = {0};
    const char *encoded = json_text(entry, "auth");
    char *colon = decode_base64(encoded, &pair) ? strchr(buf_text(&pair), ':') : NULL;
    if (*encoded && !colon)
        return fail(why, -EINVAL, "the login for %s in config.json is damaged; run `docker login`",
                    entry->string);
    if (colon) {
        *colon = '\0';
        cJSON_AddStringToObject(login, "username", pair.data);
        cJSON_AddStringToObject(login, "password", colon + 1);
    }
    for (const char *const *key = STRINGS("username", "password", "identitytoken", "registrytoken");
         *key; key++) {
        if (*json_text(entry, *key) && !json_get(login, *key))
            cJSON_AddStringToObject(login, *key, json_text(entry, *key));
    }
    return 0;
}

/* ---- Credential helpers ---- */

/* Returns a socket to it. */
static int start_helper(const char *program)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    autoclose int ours = ends[0];
    autoclose int theirs = ends[1];
    autoclose int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    int error = child_start(STRINGS(program, "get"), theirs, nowhere);
    return error < 0 ? error : take_fd(&ours);
}

static int ask_helper(const char *program, const char *server, const struct oversight *oversight,
                      struct buf *answer)
{
    autoclose int helper = start_helper(program);
    if (helper < 0)
        return helper;
    send(helper, server, strlen(server), MSG_NOSIGNAL);
    shutdown(helper, SHUT_WR);

    msec_t deadline = clock_steady() + HELPER_TIME_LIMIT;
    while (answer->size < HELPER_MAX_OUTPUT) {
        if (oversight && atomic_load(&oversight->cancelled))
            return -ECANCELED;
        if (clock_steady() > deadline)
            return -ETIMEDOUT;
        if (poll(&(struct pollfd){helper, POLLIN, 0}, 1, CANCEL_CHECK_INTERVAL) <= 0)
            continue;
        ssize_t size = read(helper, buf_reserve(answer, 4096), 4096);
        if (size <= 0)
            return 0;
        answer->size += (size_t)size;
    }
    return -EFBIG;
}

static int from_helper(const char *helper, const char *server, const struct oversight *oversight,
                       cJSON *login, struct cause *why)
{
    autofree char *program = xasprintf("docker-credential-%s", helper);
    autobuf struct buf answer = {0};
    int error = ask_helper(program, server, oversight, &answer);
    if (error < 0)
        return fail(why, error, "cannot run %s, which config.json names: %s", program,
                    strerror(-error));

    /* Its output may hold a secret even when it is not understood, so it is never quoted. */
    autojson cJSON *json = cJSON_Parse(buf_text(&answer));
    if (!json && strstr(buf_text(&answer), "credentials not found"))
        return 0;
    if (!json_string(json, "Secret"))
        return fail(why, -EIO, "%s failed; try `echo %s | %s get`", program, server, program);

    if (json_is(json, "Username", "<token>")) {
        cJSON_AddStringToObject(login, "identitytoken", json_text(json, "Secret"));
    } else if (*json_text(json, "Secret")) {
        cJSON_AddStringToObject(login, "username", json_text(json, "Username"));
        cJSON_AddStringToObject(login, "password", json_text(json, "Secret"));
    }
    return 0;
}

int login_header(const char *config, const char *registry, const struct oversight *oversight,
                 char **header, struct cause *why)
{
    autojson cJSON *settings = NULL;
    int error = config_read(config, "config.json", &settings, why);
    if (error < 0)
        return error;

    autofree char *host = host_of(registry);
    const char *server = strcmp(host, DOCKER_HUB) == 0 ? DOCKER_HUB_SERVER : host;
    const char *helper = cJSON_GetStringValue(entry_for(json_get(settings, "credHelpers"), server));
    if (!helper)
        helper = json_text(settings, "credsStore");

    autojson cJSON *login = cJSON_CreateObject();
    if (*helper)
        error = from_helper(helper, server, oversight, login, why);
    if (error == 0 && !login->child)
        error = from_entry(entry_for(json_get(settings, "auths"), server), login, why);
    if (error < 0)
        return error;

    *header = NULL;
    if (login->child) {
        cJSON_AddStringToObject(login, "serveraddress", server);
        autofree char *text = cJSON_PrintUnformatted(login);
        autobuf struct buf line = {0};
        buf_puts(&line, "X-Registry-Auth: ");
        append_base64url(&line, text);
        *header = xstrdup(buf_text(&line));
    }
    return 0;
}
