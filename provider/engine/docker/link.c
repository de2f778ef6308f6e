#include "provider/engine/docker/link.h"

#include "provider/base/alloc.h"
#include "provider/base/buf.h"
#include "provider/engine/docker/child.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum {
    CONNECT_LIMIT_SECONDS = 20,
};

/* ---- ssh ---- */

static int start_ssh(const struct endpoint *endpoint, int errors)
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
    return child_start(argv, errors);
}

static curl_socket_t open_ssh_socket(void *context, UNUSED curlsocktype purpose,
                                     UNUSED struct curl_sockaddr *address)
{
    struct link *link = context;
    scope_close(&link->ssh_errors);
    link->ssh_errors = memfd_create("ssh-errors", MFD_CLOEXEC);
    int socket = start_ssh(link->endpoint, link->ssh_errors);
    if (socket >= 0)
        return socket;
    dprintf(link->ssh_errors, "cannot run ssh: %s", strerror(-socket));
    return CURL_SOCKET_BAD;
}

static int prepare_socket(void *context, curl_socket_t socket, UNUSED curlsocktype purpose)
{
    const struct link *link = context;
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    return link->endpoint->kind == ENDPOINT_SSH ? CURL_SOCKOPT_ALREADY_CONNECTED : CURL_SOCKOPT_OK;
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
    *link = (struct link){.curl = curl, .endpoint = endpoint, .ssh_errors = -1};

    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "sbxfs/" SBXFS_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_LIMIT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, link->detail);
    curl_easy_setopt(curl, CURLOPT_SOCKOPTFUNCTION, prepare_socket);
    curl_easy_setopt(curl, CURLOPT_SOCKOPTDATA, link);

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
        /* The path is never opened. It only keeps libcurl from resolving a host name. */
        curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, "/dev/null");
        curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_ssh_socket);
        curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, link);
        break;
    }
    return link;
}

void link_free(struct link *link)
{
    if (!link)
        return;
    curl_easy_cleanup(link->curl);
    scope_close(&link->ssh_errors);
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
    char said[256] = "";
    ssize_t size = pread(link->ssh_errors, said, sizeof said - 1, 0);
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
