/*
 * Does seeded random things to one file and to a model of it, and compares all that it reads.
 *
 *     exerciser FILE SEED COUNT [BACKING]
 *
 * BACKING is the same file by a way that does not pass through the mount. It is compared too,
 * after each fsync and each close.
 */
#include "provider/base/scope.h"
#include "tests/unit/random.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

enum {
    FILE_BITS = 21, /* large enough for read-ahead, and to split a write */
    FILE_MAX = 1 << FILE_BITS,
    PAGE = 4096,
};

#define CHECK(call) check((call) >= 0, #call)

struct span {
    size_t at, size;
};

static const char *path, *backing;
static uint64_t seed, step;
static int fd;

static char model[FILE_MAX], seen[FILE_MAX]; /* the model is zero past its size */
static size_t model_size;

static size_t below(size_t limit)
{
    return random_below(&seed, limit);
}

static void check(bool succeeded, const char *call)
{
    if (!succeeded)
        err(EXIT_FAILURE, "step %" PRIu64 ": %s", step, call);
}

/* Not empty, within `limit` bytes, and as likely to be of one magnitude as of another. */
static struct span any_span(size_t limit)
{
    size_t at = below(limit);
    at -= below(4) == 0 ? at % PAGE : 0;
    size_t size = 1 + below((size_t)1 << below(FILE_BITS));
    return (struct span){at, MIN(size, limit - at)};
}

/* Half of them keep a small file small, since that is cached in ways of its own. */
static struct span span_to_change(void)
{
    size_t nearby = MIN(model_size + PAGE, (size_t)FILE_MAX);
    return any_span(below(2) ? nearby : (size_t)FILE_MAX >> below(8));
}

static const char *change_model(struct span span)
{
    uint64_t word = random_next(&seed);
    for (size_t i = 0; i < span.size; i += sizeof word, word += UINT64_C(0x0101010101010103))
        memcpy(model + span.at + i, &word, MIN(sizeof word, span.size - i));
    model_size = MAX(model_size, span.at + span.size);
    return model + span.at;
}

static void compare(const char *data, struct span span, const char *way)
{
    if (memcmp(data, model + span.at, span.size) == 0)
        return;
    size_t i = 0;
    while (data[i] == model[span.at + i])
        i++;
    errx(EXIT_FAILURE, "step %" PRIu64 ": %s gave a wrong byte at %zu", step, way, span.at + i);
}

static void expect_size(ssize_t size, size_t expected, const char *way)
{
    check(size >= 0, way);
    if ((size_t)size != expected)
        errx(EXIT_FAILURE, "step %" PRIu64 ": %s gave %zd, not %zu", step, way, size, expected);
}

static void compare_whole(const char *name)
{
    autoclose int file = open(name, O_RDONLY);
    CHECK(file);
    expect_size(read(file, seen, sizeof seen), model_size, name);
    compare(seen, (struct span){0, model_size}, name);
}

static void do_read(void)
{
    struct span span = any_span(MIN(model_size + PAGE, (size_t)FILE_MAX));
    ssize_t got = pread(fd, seen, span.size, (off_t)span.at);
    span.size = MIN(span.size, model_size - MIN(span.at, model_size));
    expect_size(got, span.size, "pread");
    compare(seen, span, "pread");
}

static void write_to(int file)
{
    struct span span = span_to_change();
    expect_size(pwrite(file, change_model(span), span.size, (off_t)span.at), span.size, "pwrite");
}

static void do_write(void)
{
    write_to(fd);
}

static void do_append(void)
{
    struct span span = {model_size, any_span(FILE_MAX).size};
    span.size = MIN(span.size, FILE_MAX - model_size);
    autoclose int file = open(path, O_WRONLY | O_APPEND);
    expect_size(write(file, change_model(span), span.size), span.size, "an appending write");
}

static void use_mapping(bool writing)
{
    if (model_size == 0)
        return;
    struct span span = any_span(model_size);
    size_t skipped = span.at % PAGE;
    size_t size = skipped + span.size;
    char *map =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)(span.at - skipped));
    check(map != MAP_FAILED, "mmap");
    if (writing)
        memcpy(map + skipped, change_model(span), span.size);
    else
        compare(map + skipped, span, "a mapping");
    if (writing && below(2))
        CHECK(msync(map, size, MS_SYNC));
    CHECK(munmap(map, size));
}

static void do_map_read(void)
{
    use_mapping(false);
}

static void do_map_write(void)
{
    use_mapping(true);
}

static void resize_model(size_t size)
{
    if (size < model_size)
        memset(model + size, 0, model_size - size);
    model_size = size;
}

static void do_truncate(void)
{
    resize_model(span_to_change().at);
    CHECK(below(2) ? ftruncate(fd, (off_t)model_size) : truncate(path, (off_t)model_size));
}

static void do_punch(void)
{
    struct span span = span_to_change();
    int punched =
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)span.at, (off_t)span.size);
    if (punched < 0 && errno == EOPNOTSUPP) {
        puts("no hole can be punched");
        return;
    }
    CHECK(punched);
    memset(model + span.at, 0, span.size);
}

static void do_allocate(void)
{
    struct span span = span_to_change();
    model_size = MAX(model_size, span.at + span.size);
    CHECK(fallocate(fd, 0, (off_t)span.at, (off_t)span.size));
}

static void do_stat(void)
{
    struct stat status;
    CHECK(below(2) ? fstat(fd, &status) : stat(path, &status));
    expect_size(status.st_size, model_size, "stat");
}

/* So that reads reach the daemon. */
static void do_evict(void)
{
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

static void do_sync(void)
{
    CHECK(fsync(fd));
    if (backing)
        compare_whole(backing);
}

/* A file's only reader or only writer is treated specially, so it meets those in between. */
static void do_reopen(void)
{
    CHECK(close(fd));
    if (backing)
        compare_whole(backing);
    if (below(2)) {
        bool emptied = below(4) == 0;
        int writer = open(path, O_WRONLY | (emptied ? O_TRUNC : 0));
        resize_model(emptied ? 0 : model_size);
        for (size_t count = below(4); count > 0; count--)
            write_to(writer);
        CHECK(close(writer));
    }
    if (below(2))
        compare_whole(path);
    CHECK(fd = open(path, O_RDWR));
}

int main(int count, char **arguments)
{
    static void (*const deeds[])(void) = {
        do_read,   do_read,     do_read,     do_read,     do_write,     do_write,
        do_write,  do_write,    do_map_read, do_map_read, do_map_write, do_map_write,
        do_append, do_truncate, do_truncate, do_punch,    do_allocate,  do_stat,
        do_stat,   do_evict,    do_sync,     do_reopen,
    };
    if (count < 4)
        errx(2, "usage: exerciser FILE SEED COUNT [BACKING]");
    path = arguments[1];
    seed = strtoull(arguments[2], NULL, 10);
    uint64_t steps = strtoull(arguments[3], NULL, 10);
    backing = arguments[4];

    CHECK(fd = open(path, O_RDWR | O_CREAT | O_TRUNC, DEFFILEMODE));
    for (; step < steps; step++)
        deeds[below(COUNT_OF(deeds))]();
    do_sync();
    compare_whole(path);
    return EXIT_SUCCESS;
}
