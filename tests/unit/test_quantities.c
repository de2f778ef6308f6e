/* Durations, sizes, CPUs and deadlines. */
#include "provider/base/deadline.h"
#include "provider/base/units.h"
#include "tests/unit/random.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define NOW (1798761600 * SECOND + 250) /* just after 2027-01-01T00:00:00Z */
#define NOW_SECOND (NOW - 250)

static struct cause why;

/* Each table gives a value, or a negative errno. */
struct example {
    const char *text;
    int64_t expected;
};

static void check(const struct example *example, int error, int64_t value)
{
    if ((error ? error : value) != example->expected)
        fail_msg("\"%s\" gave %jd", example->text, (intmax_t)(error ? error : value));
}

static void test_durations(UNUSED void **state)
{
    static const struct example examples[] = {
        {"90s", 90 * SECOND},
        {"30m", 30 * MINUTE},
        {"30M", 30 * MINUTE},
        {"1.5h", 90 * MINUTE},
        {".5h", 30 * MINUTE},
        {"1d12h", 36 * HOUR},
        {"2 hours", 2 * HOUR},
        {"3600", HOUR},
        {"1 Day, 2 mins", DAY + 2 * MINUTE},
        {"2w", 14 * DAY},
        {"250ms", 250},
        {"0", 0},
        {"0.0001s", 1},
        {"NEVER", NEVER},
        {"", -EINVAL},
        {"h", -EINVAL},
        {".", -EINVAL},
        {"1h30", -EINVAL},
        {"-5m", -EINVAL},
        {"1,5h", -EINVAL},
        {"1e3", -EINVAL},
        {"2 months", -EINVAL},
        {"0x10", -EINVAL},
        {"1:30", -EINVAL},
        {"99999d", -ERANGE},
        {"99999999999999999999999999999999999999999999w", -ERANGE},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        msec_t value = 0;
        int error = parse_duration(examples[i].text, &value, &why);
        check(&examples[i], error, value);
    }
}

static void test_sizes(UNUSED void **state)
{
    static const struct example examples[] = {
        {"512M", 512 * MIB},    {"512m", 512 * MIB},
        {"512Mi", 512 * MIB},   {"512MiB", 512 * MIB},
        {"512 mb", 512 * MIB},  {"1.5G", 1536 * MIB},
        {"4096", 4096},         {"1k", KIB},
        {"2T", 2 * TIB},        {"", -EINVAL},
        {"G", -EINVAL},         {"-1G", -EINVAL},
        {"1G1M", -EINVAL},      {"2X", -EINVAL},
        {"513T", -ERANGE},      {"18446744073709551617", -ERANGE},
        {"16777216T", -ERANGE},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        uint64_t value = 0;
        int error = parse_size(examples[i].text, &value, &why);
        check(&examples[i], error, (int64_t)value);
    }
}

static void test_cpus(UNUSED void **state)
{
    static const struct example examples[] = {
        {"1", 1000},       {"1.5", 1500},     {"500m", 500},    {"0.25", 250},
        {"2 cores", 2000}, {"half", -EINVAL}, {"50%", -EINVAL}, {"99999999", -ERANGE},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        uint32_t value = 0;
        int error = parse_cpus(examples[i].text, &value, &why);
        check(&examples[i], error, value);
    }
}

static void check_deadlines(const struct example *examples, size_t count, msec_t present)
{
    for (size_t i = 0; i < count; i++) {
        struct deadline deadline;
        msec_t time = 0;
        int error = parse_deadline(examples[i].text, &deadline, &why);
        if (!error)
            error = deadline_resolve(deadline, NOW, present, &time, &why);
        check(&examples[i], error, time);
    }
}

static void test_deadlines(UNUSED void **state)
{
    const msec_t fifth = NOW_SECOND + 4 * DAY;
    const struct example examples[] = {
        {"2h", NOW_SECOND + 2 * HOUR + SECOND},
        {"3600", NOW_SECOND + HOUR + SECOND},
        {"999999999", NOW_SECOND + 1000000000 * SECOND},
        {"+2h", NOW_SECOND + DAY + 2 * HOUR},
        {"+ 90", NOW_SECOND + DAY + 90 * SECOND},
        {"Now", NOW_SECOND},
        {"0", NOW_SECOND},
        {"never", NEVER},
        {"@1799999999", 1799999999 * SECOND},
        {"1799999999", 1799999999 * SECOND},
        {"1799999999.75", 1799999999 * SECOND},
        {"2027-01-05T14:00:00Z", fifth + 14 * HOUR},
        {"2027-01-05t14:00:00.123z", fifth + 14 * HOUR},
        {"2027-01-05 14:00:00+01:00", fifth + 13 * HOUR},
        {"2027-01-05 14:00 -0330", fifth + 1050 * MINUTE},
        {"2027-01-05 14:00 UTC", fifth + 14 * HOUR},
        /* Local times, two hours east, and three in summer. */
        {"2027-01-05 14:00", fifth + 12 * HOUR},
        {"2027-01-05", fifth + 22 * HOUR - SECOND},
        {"2027-07-01 03:00", NOW_SECOND + 181 * DAY},
        {"2026-12-31", -ERANGE},
        {"@5", -ERANGE},
        {"1000000000", -ERANGE},
        {"01/02/2027", -EINVAL},
        {"1799999999000", -EINVAL},
        {"@1799999999000", -EINVAL},
        {"2027-02-29", -EINVAL},
        {"2027-13-01", -EINVAL},
        {"2027-00-10", -EINVAL},
        {"2027-01-00", -EINVAL},
        {"2027-01-05 24:00", -EINVAL},
        {"2027-01-05 2:00pm", -EINVAL},
        {"2027-01-05 14:00 EST", -EINVAL},
        {"14:00", -EINVAL},
        {"tomorrow", -EINVAL},
        {"+", -EINVAL},
        {"@", -EINVAL},
        {"-2h", -EINVAL},
    };
    setenv("TZ", "EET-2EEST,M3.5.0/3,M10.5.0/4", 1);
    check_deadlines(examples, COUNT_OF(examples), NOW_SECOND + DAY);
    check_deadlines(&(struct example){"+2h", NEVER}, 1, NEVER);
    check_deadlines(&(struct example){"+2h", NOW_SECOND + 2 * HOUR + SECOND}, 1, NOW - DAY);
}

static void test_what_is_shown_reads_back(UNUSED void **state)
{
    for (int i = 0; i < 20000; i++) {
        autobuf struct buf text = {0};
        msec_t duration = roll(DURATION_MAX >> roll(40));
        msec_t read_duration;
        format_duration(&text, duration);
        assert_int_equal(parse_duration(buf_text(&text), &read_duration, &why), 0);
        assert_int_equal(read_duration, duration);

        uint64_t size = (uint64_t)roll(512) << roll(40);
        uint64_t read_size;
        text.size = 0;
        format_size(&text, size);
        assert_int_equal(parse_size(buf_text(&text), &read_size, &why), 0);
        assert_int_equal(read_size, size);

        struct deadline deadline;
        msec_t time = roll(253402300799) * SECOND;
        assert_int_equal(parse_deadline(format_time(time).text, &deadline, &why), 0);
        assert_int_equal(deadline.kind, DEADLINE_AT);
        assert_int_equal(deadline.value, time);
    }
}

static void test_noise_is_refused_or_gives_a_sound_deadline(UNUSED void **state)
{
    int accepted = 0;
    for (int i = 0; i < 200000; i++) {
        char text[14];
        struct deadline deadline;
        msec_t time;
        roll_text("0001122799--::.+@ TZhmsdw", text, sizeof text);
        int error = parse_deadline(text, &deadline, &why);
        if (!error)
            error = deadline_resolve(deadline, NOW, NOW_SECOND + HOUR, &time, &why);
        assert_true(error == 0 || error == -EINVAL || error == -ERANGE);
        if (!error) {
            assert_true(time >= NOW_SECOND && time % SECOND == 0);
            accepted++;
        }
    }
    assert_true(accepted > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_durations),
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_cpus),
        cmocka_unit_test(test_deadlines),
        cmocka_unit_test(test_what_is_shown_reads_back),
        cmocka_unit_test(test_noise_is_refused_or_gives_a_sound_deadline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
