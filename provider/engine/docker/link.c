#include "provider/engine/docker/link.h"

#include "provider/base/alloc.h"
#include "provider/base/buf.h"
#include "provider/engine/docker/child.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    CONNECT_LIMIT_SECONDS = 20,
    SEND_BUFFER_SIZE = 1024 * 1024,
};

/* ---- ssh ---- */

static int start_ssh(const struct endpoint *endpoint, int socket, int errors)
{
    autobuf struct buf command = {0};
    buf_puts(&command, "docker ");
    if (endpoint->path) {
        buf_puts(&command, "--host unix://");
        buf_quote(&command, endpoint->path, strlen(endpoint->path));
        buf_puts(&command, " ");
    }
    buf_puts(&command, "system dial-stdio");

    /* A URL puts an IPv6 address in brackets, and ssh does not. */
    const char *bare = endpoint->host + (endpoint->host[0] == '[');
    autofree char *host = xmemdup(bare, strcspn(bare, "]"));

    const char *argv[16] = {"ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=20",
                            "-oServerAliveInterval=20"};
    size_t count = 5;
    if (endpoint->user) {
        argv[count++] = "-l";
        argv[count++] = endpoint->user;
    }
    if (endpoint->port) {
        argv[count++] = "-p";
        argv[count++] = endpoint->port;
    }
    argv[count++] = "--";
    argv[count++] = host;
    argv[count] = buf_text(&command);
    return child_start(argv, socket, errors);
}

/* Puts ssh at the far end of the connection that libcurl has just made, if it made one. */
static void answer_with_ssh(struct link *link)
{
    /* Any but the last belongs to a transfer that was given up. */
    autoclose int socket = -1;
    for (int next; (next = accept4(link->ssh.listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        scope_close(&socket);
        socket = next;
    }
    if (socket < 0)
        return;
    scope_close(&link->ssh.errors);
    link->ssh.errors = memfd_create("ssh-errors", MFD_CLOEXEC);
    int error = start_ssh(link->endpoint, socket, link->ssh.errors);
    if (error < 0)
        dprintf(link->ssh.errors, "cannot run ssh: %s", strerror(-error));
}

static int before_request(void *link, UNUSED char *remote, UNUSED char *local,
                          UNUSED int remote_port, UNUSED int local_port)
{
    answer_with_ssh(link);
    return CURL_PREREQFUNC_OK;
}

/* Returns an O_PATH descriptor, which is the only way left to reach `listener`; or -1. */
static int listen_in_private(int listener)
{
    char directory[] = "/tmp/sbxfs-ssh-XXXXXX";
    if (!mkdtemp(directory))
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", directory);
    int door = -1;
    if (bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
        listen(listener, 1) == 0)
        door = open(address.sun_path, O_PATH | O_CLOEXEC);
    unlink(address.sun_path);
    rmdir(directory);
    return door;
}

/*
 * libcurl 7.88 can neither take a socket that is connected already nor reuse a connection to an
 * abstract one. So it connects to a socket of the link's own. If there is none, connecting fails.
 */
static void set_up_ssh(struct link *link)
{
    link->ssh.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (link->ssh.listener >= 0)
        link->ssh.door = listen_in_private(link->ssh.listener);
    autofree char *path = xasprintf("/proc/self/fd/%d", link->ssh.door);
    curl_easy_setopt(link->curl, CURLOPT_UNIX_SOCKET_PATH, path);
    curl_easy_setopt(link->curl, CURLOPT_PREREQFUNCTION, before_request);
    curl_easy_setopt(link->curl, CURLOPT_PREREQDATA, link);
}

/* ---- Setting up ---- */

static void set_up_tls(CURL *curl, const struct endpoint *endpoint)
{
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, endpoint->verify ? 1L : 0L);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, endpoint->verify ? 2L : 0L);
    curl_easy_setopt(curl, CURLOPT_SSL_ENABLE_ALPN, 0L);
    if (endpoint->ca) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, endpoint->ca);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(curl, CURLOPT_SSLCERT, endpoint->certificate);
    curl_easy_setopt(curl, CURLOPT_SSLKEY, endpoint->key);
}

struct link *link_new(const struct endpoint *endpoint)
{
    CURL *curl = curl_easy_init();
    if (!curl)
        abort();
    struct link *link = NEW(struct link);
    *link = (struct link){.curl = curl, .endpoint = endpoint, .ssh = {-1, -1, -1}};

    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "sbxfs/" SBXFS_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_LIMIT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, link->detail);

    switch (endpoint->kind) {
    case ENDPOINT_UNIX:
        curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, endpoint->path);
        break;
    case ENDPOINT_TCP:
        curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
        curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, 20L);
        curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, 5L);
        if (endpoint->tls)
            set_up_tls(curl, endpoint);
        break;
    case ENDPOINT_SSH:
        set_up_ssh(link);
        break;
    }
    return link;
}

void link_free(struct link *link)
{
    if (!link)
        return;
    curl_easy_cleanup(link->curl);
    scope_close(&link->ssh.listener);
    scope_close(&link->ssh.door);
    scope_close(&link->ssh.errors);
    free(link);
}

void link_aim(struct link *link, const char *path)
{
    const struct endpoint *endpoint = link->endpoint;
    const char *usual_port = endpoint->tls ? "2376" : "2375";
    autofree char *url =
        endpoint->kind == ENDPOINT_TCP
            ? xasprintf("%s://%s:%s%s", endpoint->tls ? "https" : "http", endpoint->host,
                        endpoint->port ? endpoint->port : usual_port, path)
            : xasprintf("http://docker%s", path);
    curl_easy_setopt(link->curl, CURLOPT_URL, url);
}

int link_connect(struct link *link, struct cause *why)
{
    link_aim(link, "/");
    curl_easy_setopt(link->curl, CURLOPT_CONNECT_ONLY, 1L);
    curl_socket_t socket = CURL_SOCKET_BAD;
    CURLcode code = curl_easy_perform(link->curl);
    if (code == CURLE_OK)
        code = curl_easy_getinfo(link->curl, CURLINFO_ACTIVESOCKET, &socket);
    if (socket == CURL_SOCKET_BAD)
        return link_fail(link, code, why);
    if (link->endpoint->kind == ENDPOINT_SSH)
        answer_with_ssh(link);

    /* TCP sizes its own buffer, and does it better. */
    const int size = SEND_BUFFER_SIZE;
    if (link->endpoint->kind != ENDPOINT_TCP)
        setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    return socket;
}

/* ---- Failures ---- */

static int fail_unix(const struct link *link, struct cause *why)
{
    const struct endpoint *endpoint = link->endpoint;
    if (access(endpoint->path, W_OK) < 0 && errno == EACCES)
        return fail(why, -EACCES,
                    "permission denied on the engine's socket %s; join the group that owns it "
                    "(usually docker) and log in again, or use a rootless engine",
                    endpoint->path);
    return fail(
        why, -ECONNREFUSED,
        "no engine is running at %s; start it, or name another with -o engine=", endpoint->address);
}

static int fail_ssh(const struct link *link, const char *detail, struct cause *why)
{
    if (link->ssh.door < 0)
        return fail(why, -EIO, "cannot make a socket for ssh in /tmp; check that it is writable");
    char said[256] = "";
    ssize_t size = pread(link->ssh.errors, said, sizeof said - 1, 0);
    while (size > 0 && strchr("\r\n.", said[size - 1]))
        said[--size] = '\0';
    const char *last_line = strrchr(said, '\n');
    if (size > 0)
        detail = last_line ? last_line + 1 : said;
    return fail(why, -ECONNREFUSED,
                "cannot reach the engine at %s: %s; ssh must log in there without a prompt, and "
                "`docker version` must work there",
                link->endpoint->address, detail);
}

int link_fail(const struct link *link, CURLcode code, struct cause *why)
{
    const struct endpoint *endpoint = link->endpoint;
    const char *detail = *link->detail ? link->detail : curl_easy_strerror(code);
    if (code == CURLE_OPERATION_TIMEDOUT)
        return fail(why, -ETIMEDOUT, "the engine at %s did not answer in time; check its health",
                    endpoint->address);
    if (endpoint->kind == ENDPOINT_SSH)
        return fail_ssh(link, detail, why);
    if (endpoint->kind == ENDPOINT_UNIX && code == CURLE_COULDNT_CONNECT)
        return fail_unix(link, why);
    if (code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST)
        return fail(why, -ECONNREFUSED,
                    "cannot reach the engine at %s: %s; start it, or name another with -o engine=",
                    endpoint->address, detail);
    return fail(why, -EIO, "the connection to the engine at %s failed: %s%s", endpoint->address,
                detail,
                endpoint->tls ? "; check ca.pem, cert.pem and key.pem in DOCKER_CERT_PATH or the "
                                "context"
                              : "");
}
