/*
 * The whole shell back end, against a sh that says anything. The input is a series of
 *
 *     OPERATION STATUS OUTPUT ^ MESSAGE ~
 *
 * A letter names the operation, from A on, which is asked for if no call is under way. The status
 * is a digit. With any other character in its place, the output is sent with no framing.
 */
#include "provider/transport/shell/backend.h"
#include "tests/fuzz/fuzz.h"

#include <ctype.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

static const char secret[SECRET_SIZE + 1] = "0123456789abcdef0123456789abcdef";

static struct buf heard, to_say;
static bool calling;

static ssize_t hear(UNUSED struct stream *stream, const void *data, size_t size)
{
    buf_append(&heard, data, size);
    return (ssize_t)size;
}

static ssize_t say(UNUSED struct stream *stream, void *data, size_t size, enum channel *channel)
{
    size = MIN(size, to_say.size);
    if (size == 0)
        return -EAGAIN;
    memcpy(data, to_say.data, size);
    buf_consume(&to_say, size);
    *channel = CHANNEL_STDOUT;
    return (ssize_t)size;
}

static void hang_up(struct stream *stream)
{
    close(stream->fd);
}

static void on_reply(UNUSED void *context, const struct reply *reply)
{
    calling = false;
    free(xmemdup(reply->data.data, reply->data.size));
}

static void on_lost(UNUSED struct transport_owner *owner, UNUSED const char *cause)
{
}

static void call(struct transport *transport, enum op op)
{
    bool by_name = op == OP_LIST || op == OP_READLINK || op == OP_MAKE || op == OP_RUN;
    const struct request request = {
        .op = op,
        .flags = op == OP_OPEN      ? OPEN_READ | OPEN_WRITE
                 : op == OP_SETATTR ? SET_MODE
                                    : 0,
        .at = {op > OP_PING ? JOBS_DIR "/a" : "a", "b", 0, 0, 0},
        .to = {"c", "d", 0, 0, 0},
        .handle = by_name ? 0 : 1,
        .length = 8,
        .mode = op == OP_MAKE ? S_IFDIR : 1,
        .args = {"sh", sizeof "sh"},
        .data = {"true\n", strlen("true\n")},
    };
    calling = true;
    transport_call_quietly(transport, &request, on_reply, NULL);
}

static struct bytes take_until(struct bytes *input, char end)
{
    const char *found = memchr(input->data, end, input->size);
    struct bytes taken = take(input, found ? (size_t)(found - (char *)input->data) : input->size);
    take(input, 1);
    return taken;
}

/* The question starts with its tag. */
static void compose_answer(struct bytes record)
{
    uint8_t status = take_byte(&record);
    struct bytes output = take_until(&record, '^');
    buf_append(&to_say, output.data, output.size);
    if (!isdigit(status) || heard.size == 0)
        return;
    buf_printf(&to_say, "\n%.*s %c ", (int)strcspn(buf_text(&heard), " "), heard.data, status);
    buf_append(&to_say, record.data, record.size);
    buf_append(&to_say, "", 1);
    buf_consume(&heard, heard.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct stream_ops ops = {.send = hear, .receive = say, .destroy = hang_up};
    static struct transport_owner owner = {.lost = on_lost};
    uv_loop_t *loop = uv_default_loop();
    struct stream stream = {&ops, eventfd(1, 0)}; /* always readable */
    struct transport *transport = transport_new(loop, &owner);
    transport_attach(transport, shell_backend_new(&stream, secret));
    transport_admit(transport);

    struct bytes input = {data, size};
    while (input.size > 0 && transport_is_connected(transport)) {
        struct bytes record = take_until(&input, '~');
        enum op op = (uint8_t)(take_byte(&record) - 'A') % OP_COUNT;
        if (!calling)
            call(transport, op);

        /* A call with several questions rests between them. */
        do
            uv_run(loop, UV_RUN_NOWAIT);
        while (calling && heard.size == 0);
        if (calling)
            compose_answer(record);
        uv_run(loop, UV_RUN_NOWAIT);
    }

    transport_free(transport);
    uv_run(loop, UV_RUN_DEFAULT);
    assert(!calling);
    buf_free(&heard);
    buf_free(&to_say);
    return 0;
}
