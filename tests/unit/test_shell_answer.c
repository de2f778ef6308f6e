/* The shell transport's parser, which must take any bytes at all from a container. */
#include "provider/base/alloc.h"
#include "provider/transport/shell/answer.h"
#include "tests/unit/random.h"

#include <errno.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cmocka.h>

#define BYTES(literal) ((struct bytes){literal, sizeof(literal) - 1})
#define TAG "5ec7e71"
#define DATE "2017-07-14 02:40:00"
#define TIMES "1 " DATE ".000000002 +0000|-2 " DATE ".250000000 +0000|3 " DATE ".999999999 +0000|"
#define GNU_FIELDS "21b6 1 1000 100 77 5 8 1 a " TIMES "4 " DATE ".000000005 +0000|"
#define BUSYBOX_FIELDS "81a4 1 0 0 77 5 8 0 0 " TIMES "W w|"

enum {
    ROUNDS = 20000,
};

static struct bytes text_bytes(const char *text)
{
    return (struct bytes){text, strlen(text)};
}

static ssize_t find(struct bytes in, struct answer *answer)
{
    return answer_find(in, TAG, &(size_t){0}, answer);
}

static bool take_attr(const char *line, struct attr *attr)
{
    return answer_take_attr(&(struct cursor){.rest = text_bytes(line)}, attr);
}

static int error_of(const char *message)
{
    return answer_error(&(struct answer){.message = text_bytes(message)});
}

static void an_answer_is_found_however_it_is_cut(UNUSED void **state)
{
    for (int round = 0; round < ROUNDS / 10; round++) {
        /* Output made of near misses of the tag. */
        autobuf struct buf in = {0};
        for (size_t pieces = random_pick(8); pieces > 0; pieces--) {
            buf_append(&in, "\n" TAG, random_pick(sizeof TAG));
            buf_append(&in, &"\0\n "[random_pick(3)], 1);
        }
        size_t output_size = in.size;
        unsigned status = (unsigned)random_pick(256);
        buf_printf(&in, "\n" TAG " %u two\nlines%c", status, '\0');

        struct answer answer;
        size_t scanned = 0;
        for (size_t size = 0; size < in.size; size += 1 + random_pick(5))
            assert_int_equal(answer_find((struct bytes){in.data, size}, TAG, &scanned, &answer), 0);
        assert_int_equal(answer_find(buf_bytes(&in), TAG, &scanned, &answer), in.size);
        assert_ptr_equal(answer.output.data, in.data);
        assert_int_equal(answer.output.size, output_size);
        assert_int_equal(answer.status, status);
        assert_int_equal(answer.message.size, strlen("two\nlines"));
    }
}

static void a_bad_trailer_is_refused(UNUSED void **state)
{
    const struct bytes bad[] = {
        BYTES(TAG " 0 \0"),     BYTES("x" TAG " 0 \0"),    BYTES("\n" TAG "0 0 \0"),
        BYTES("\n" TAG " 0\0"), BYTES("\n" TAG " 256 \0"), BYTES("\n" TAG " -1 \0"),
        BYTES("\n" TAG "  \0"),
    };
    struct answer answer;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(find(bad[i], &answer), -EPROTO);

    autobuf struct buf endless = {0};
    buf_printf(&endless, "\n" TAG " 1 %*s", ANSWER_MESSAGE_MAX, "");
    assert_int_equal(find(buf_bytes(&endless), &answer), -EPROTO);
}

static void errno_comes_from_the_end_of_the_message(UNUSED void **state)
{
    assert_int_equal(error_of("stat: cannot statx './x': No such file or directory"), -ENOENT);
    assert_int_equal(error_of("sh: can't create ./a/b: nonexistent directory"), -ENOENT);
    assert_int_equal(error_of("mkdir: can't create directory './x': Filename too long"),
                     -ENAMETOOLONG);
    assert_int_equal(error_of("rmdir: './: Permission denied': Directory not empty"), -ENOTEMPTY);
    assert_int_equal(error_of("sh: Too many open files in system"), -ENFILE);
    assert_int_equal(error_of(": ESTALE"), -ESTALE);
    assert_int_equal(error_of("mv: Function not implemented"), -EIO);
    assert_int_equal(error_of("NOTESTALE"), -EIO);
    assert_int_equal(error_of(""), -EIO);

    /* No message is taken for another one's errno. */
    for (int code = 1; code <= EHWPOISON; code++) {
        autofree char *message = xasprintf("tool: %s", strerror(code));
        assert_true(error_of(message) == -code || error_of(message) == -EIO);
    }
}

static void a_value_is_the_last_word(UNUSED void **state)
{
    uint64_t value = 0;
    assert_true(answer_value(&(struct answer){.message = BYTES("warning: 1\n: 42")}, &value));
    const char *const bad[] = {"", "7", ": ", ": 4x", ": -1", ": 18446744073709551616"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(answer_value(&(struct answer){.message = text_bytes(bad[i])}, &value));
    assert_int_equal(value, 42);
}

static void attributes_are_read_from_either_stat(UNUSED void **state)
{
    struct attr attr;
    assert_true(take_attr(GNU_FIELDS "\n", &attr));
    assert_true(attr.mode == (S_IFCHR | 0666) && attr.nlink == 1 && attr.rdev == makedev(1, 10));
    assert_true(attr.uid == 1000 && attr.gid == 100 && attr.ino == 77);
    assert_true(attr.size == 5 && attr.blocks == 8 && attr.watch == 0);
    assert_true(attr.atime.tv_sec == 1 && attr.atime.tv_nsec == 2);
    assert_true(attr.mtime.tv_sec == -2 && attr.mtime.tv_nsec == 250000000);
    assert_int_equal(attr.birth, (uint64_t)4 << 30 | 5);

    assert_true(take_attr(BUSYBOX_FIELDS "\n", &attr));
    assert_true(attr.mode == (S_IFREG | 0644) && attr.birth == 0);
    assert_true(take_attr("81a4 1 0 0 77 5 8 0 0 " TIMES "0 -|\n", &attr));
    assert_int_equal(attr.birth, 0);
}

static void impossible_attributes_are_refused(UNUSED void **state)
{
    const char *const bad[] = {
        BUSYBOX_FIELDS,
        "1a4 1 0 0 77 5 8 0 0 " TIMES "W w|\n",
        "81a4 1 4294967296 0 77 5 8 0 0 " TIMES "W w|\n",
        "81a4 1 0 0 77 9223372036854775808 8 0 0 " TIMES "W w|\n",
        "81a4 1 0 0 77 -5 8 0 0 " TIMES "W w|\n",
        "81a4 1 0 0 77 5 8 0 0 1 " DATE ".5 +0000|" TIMES "\n",
    };
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(take_attr(bad[i], &(struct attr){0}));
}

static void any_name_survives_a_listing(UNUSED void **state)
{
    for (int round = 0; round < ROUNDS / 10; round++) {
        char name[NAME_MAX + 1] = "", taken[NAME_MAX + 1];
        for (size_t size = 3 + random_pick(NAME_MAX - 2); size > 0; size--) {
            size_t byte = 1 + random_pick(UCHAR_MAX);
            name[size - 1] = (char)(byte == '/' ? '\n' : byte);
        }
        autofree char *line = xasprintf(GNU_FIELDS "./%s/\n", name);
        struct cursor in = {.rest = text_bytes(line)};
        assert_true(answer_take_entry(&in, taken, &(struct attr){0}));
        assert_string_equal(taken, name);
        assert_int_equal(in.rest.size, 0);
    }
}

static void impossible_names_are_refused(UNUSED void **state)
{
    autofree char *too_long = xasprintf(GNU_FIELDS "./%*s/\n", NAME_MAX + 1, "");
    const struct bytes bad[] = {
        BYTES(GNU_FIELDS "./../\n"),   BYTES(GNU_FIELDS ".//\n"), BYTES(GNU_FIELDS "./a/b/\n"),
        BYTES(GNU_FIELDS "./a\0b/\n"), BYTES(GNU_FIELDS "a/\n"),  text_bytes(too_long),
    };
    char name[NAME_MAX + 1];
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(answer_take_entry(&(struct cursor){.rest = bad[i]}, name, &(struct attr){0}));
}

/* Whatever is accepted must be sane, and under ASan nothing may be read beyond the input. */
static void parse_everything(struct bytes in)
{
    struct answer answer = {.message = in};
    assert_true(answer_error(&answer) < 0);
    answer_value(&answer, &(uint64_t){0});
    assert_true(find(in, &answer) <= (ssize_t)in.size);

    struct attr attr;
    char name[NAME_MAX + 1];
    struct space space;
    if (answer_take_attr(&(struct cursor){.rest = in}, &attr))
        assert_true(attr_is_sane(&attr));
    if (answer_take_entry(&(struct cursor){.rest = in}, name, &attr))
        assert_true(attr_is_sane(&attr) && *name && !strchr(name, '/') && strcmp(name, "..") != 0);
    if (answer_take_space(&(struct cursor){.rest = in}, &space))
        assert_in_range(space.block_size, 1, INT32_MAX);
}

static void damaged_answers_do_no_harm(UNUSED void **state)
{
    static const char likely[] = "0189af -./|\n";
    const struct bytes samples[] = {
        BYTES(GNU_FIELDS "\n\n" TAG " 0 : 12\0"),
        BYTES(BUSYBOX_FIELDS "./.a/\n"),
        BYTES("4096 10 9 8 7 6\n"),
        BYTES("\n" TAG " 1 rm: Permission denied\0"),
    };
    for (int round = 0; round < ROUNDS; round++) {
        struct bytes sample = samples[random_pick(COUNT_OF(samples))];
        size_t size = random_pick(2) ? sample.size : 1 + random_pick(sample.size);
        autofree char *in = memcpy(xcalloc(size, 1), sample.data, size);
        for (size_t flips = random_pick(4); flips > 0; flips--)
            in[random_pick(size)] =
                (char)(random_pick(2) ? likely[random_pick(sizeof likely)] : (int)random_pick(256));
        parse_everything((struct bytes){in, size});
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_answer_is_found_however_it_is_cut),
        cmocka_unit_test(a_bad_trailer_is_refused),
        cmocka_unit_test(errno_comes_from_the_end_of_the_message),
        cmocka_unit_test(a_value_is_the_last_word),
        cmocka_unit_test(attributes_are_read_from_either_stat),
        cmocka_unit_test(impossible_attributes_are_refused),
        cmocka_unit_test(any_name_survives_a_listing),
        cmocka_unit_test(impossible_names_are_refused),
        cmocka_unit_test(damaged_answers_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
