#include "provider/engine/client/link.h"

#include "provider/base/alloc.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

enum {
    CONNECT_LIMIT_SECONDS = 20,
    READ_SIZE = 128 * 1024,
    HEAD_MAX_SIZE = 64 * 1024,
    TLS_RECORD_SIZE = 16 * 1024,
};

static int prepare_socket(UNUSED void *context, curl_socket_t socket, UNUSED curlsocktype purpose)
{
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    return CURL_SOCKOPT_OK;
}

struct link *link_new(struct server *server)
{
    CURL *curl = curl_easy_init();
    if (!curl)
        abort();
    struct link *link = NEW(struct link);
    *link = (struct link){.curl = curl, .server = server, .carrier = {-1, -1, -1}, .fd = -1};

    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_SSL_ENABLE_ALPN, 0L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "sbxfs/" SBXFS_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_LIMIT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, 20L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, 5L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, link->detail);
    curl_easy_setopt(curl, CURLOPT_SOCKOPTFUNCTION, prepare_socket);
    return link;
}

void link_free(struct link *link)
{
    if (!link)
        return;
    curl_easy_cleanup(link->curl);
    scope_close(&link->carrier.listener);
    scope_close(&link->carrier.door);
    scope_close(&link->carrier.errors);
    buf_free(&link->unsent);
    free(link);
}

int link_fail(const struct link *link, CURLcode code, struct cause *why)
{
    if (code == CURLE_OPERATION_TIMEDOUT)
        return fail(why, -ETIMEDOUT, "the engine at %s did not answer in time; check its health",
                    link->server->address);
    const char *detail = *link->detail ? link->detail : curl_easy_strerror(code);
    return link->server->ops->explain(link, code, detail, why);
}

/* ---- Bytes ---- */

static ssize_t send_now(struct link *link, const void *data, size_t size)
{
    size_t sent = 0;
    CURLcode code = curl_easy_send(link->curl, data, size, &sent);
    if (code == CURLE_OK && sent > 0)
        return (ssize_t)sent;
    return code == CURLE_OK || code == CURLE_AGAIN ? -EAGAIN : -EPIPE;
}

ssize_t link_send(struct link *link, const void *data, size_t size)
{
    if (size == 0)
        return 0;
    if (!link->server->tls)
        return send_now(link, data, size);

    if (link->unsent.size == 0)
        buf_append(&link->unsent, data, MIN(size, TLS_RECORD_SIZE));
    ssize_t sent = send_now(link, link->unsent.data, link->unsent.size);
    if (sent != -EAGAIN)
        buf_consume(&link->unsent, link->unsent.size);
    return sent;
}

ssize_t link_receive(struct link *link, struct buf *input)
{
    size_t size = 0;
    CURLcode code = curl_easy_recv(link->curl, buf_reserve(input, READ_SIZE), READ_SIZE, &size);
    if (code != CURLE_OK)
        return code == CURLE_AGAIN ? -EAGAIN : -ECONNRESET;
    input->size += size;
    return (ssize_t)size;
}

/* ---- Upgrading. libcurl cannot hand over a connection after a request of its own. ---- */

static long header_number(const char *head, const char *line_start)
{
    const char *line = strcasestr(head, line_start);
    return line ? MAX(MIN(strtol(line + strlen(line_start), NULL, 10), HEAD_MAX_SIZE), 0) : 0;
}

/* The reply's head, once that has come, and with it as much of a body as it announces. */
static char *whole_head(const struct buf *input)
{
    const char *end = memmem(input->data, input->size, "\r\n\r\n", 4);
    if (!end)
        return NULL;
    size_t size = (size_t)(end + 4 - input->data);
    autofree char *head = xmemdup(input->data, size);
    size_t body_size = (size_t)header_number(head, "\nContent-Length:");
    return input->size >= size + body_size && strlen(head) == size ? TAKE(head) : NULL;
}

static CURLcode converse(struct link *link, struct bytes request, struct buf *input, char **head)
{
    msec_t deadline = clock_steady() + HTTP_TIME_LIMIT;
    while (input->size < 2 * HEAD_MAX_SIZE) {
        ssize_t sent = link_send(link, request.data, request.size);
        if (sent > 0)
            request =
                (struct bytes){(const char *)request.data + sent, request.size - (size_t)sent};

        ssize_t received = link_receive(link, input);
        if ((*head = whole_head(input)))
            return CURLE_OK;
        if (received <= 0 && received != -EAGAIN)
            return CURLE_GOT_NOTHING;

        msec_t left = deadline - clock_steady();
        if (left <= 0)
            return CURLE_OPERATION_TIMEDOUT;
        struct pollfd ready = {link->fd, request.size > 0 ? POLLIN | POLLOUT : POLLIN, 0};
        if (received == -EAGAIN)
            poll(&ready, 1, (int)left);
    }
    return CURLE_WEIRD_SERVER_REPLY;
}

int link_upgrade(struct link *link, struct bytes request, struct buf *input,
                 struct verdict *verdict, struct cause *why)
{
    autofree char *head = NULL;
    *verdict = (struct verdict){0};
    link->server->ops->aim(link, "/");
    curl_easy_setopt(link->curl, CURLOPT_CONNECT_ONLY, 1L);
    CURLcode code = curl_easy_perform(link->curl);
    if (code == CURLE_OK)
        code = curl_easy_getinfo(link->curl, CURLINFO_ACTIVESOCKET, &link->fd);
    if (code == CURLE_OK && link->server->ops->connected)
        link->server->ops->connected(link);
    if (code == CURLE_OK)
        code = converse(link, request, input, &head);
    if (code != CURLE_OK)
        return link_fail(link, code, why);

    verdict->status = strtol(head + strcspn(head, " "), NULL, 10);
    verdict->retry_after = header_number(head, "\nRetry-After:") * SECOND;
    buf_consume(input, strlen(head));
    if (verdict->status == 101)
        return 0;
    return link->server->ops->judge(verdict->status, buf_text(input), why);
}
