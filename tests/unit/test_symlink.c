/* What symbolic links read as on the host. */
#include "provider/base/symlink.h"
#include "tests/unit/random.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

#include <cmocka.h>

#define MOUNT "/mnt/sbx"
#define HOME MOUNT "/demo"

static void links_read_as_documented(UNUSED void **state)
{
    static const struct {
        const char *target;
        uint32_t depth;
        const char *shown;
    } cases[] = {
        {"file", 0, "file"},
        {"./a//b/", 0, "./a//b/"},
        {"../.pnpm/a@1/node_modules/a", 1, "../.pnpm/a@1/node_modules/a"},
        {"./../..", 2, "./../.."},
        {"..a/b..", 0, "..a/b.."},
        {"a/../b", 0, "b"},
        {"../a/b/../..", 1, "../."},
        {"/workspace", 3, HOME "/workspace"},
        {"/workspace/src/a.c", 0, HOME "/workspace/src/a.c"},
        {"//tmp/../workspace/a", 0, HOME "/workspace/a"},
        {"/workspaces", 0, HOME "/.outside/workspaces"},
        {"/workspace/../exec", 0, HOME "/.outside/workspace/%2E%2E/exec"},
        {"/", 0, HOME "/.outside/"},
        {"../exec", 0, HOME "/.above/%2E%2E/exec"},
        {"a/../../../100%", 1, HOME "/.above/a/%2E%2E/%2E%2E/%2E%2E/100%25"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        autobuf struct buf shown = {0};
        symlink_to_host(&shown, cases[i].target, cases[i].depth, HOME);
        assert_string_equal(buf_text(&shown), cases[i].shown);
    }
}

static void random_target(struct buf *target, uint64_t *seed)
{
    static const char *const parts[] = {"..",        "..",     ".", "",   "a",
                                        "workspace", "%2E%2E", "%", "..."};
    do {
        if (target->size > 0 || random_below(seed, 3) == 0)
            buf_puts(target, "/");
        buf_puts(target, parts[random_below(seed, COUNT_OF(parts))]);
    } while (target->size == 0 || random_below(seed, 4) != 0);
}

/* Then a walk goes up through real directories only, and down through links that do the same. */
static bool climbs_first_and_at_most(char *path, uint32_t depth)
{
    char *rest;
    for (char *part = strtok_r(path, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
        if (strcmp(part, "..") == 0 && depth-- == 0)
            return false;
        if (strcmp(part, "..") != 0 && strcmp(part, ".") != 0)
            depth = 0;
    }
    return true;
}

static void no_link_leads_out_and_those_that_would_are_turned_back(UNUSED void **state)
{
    uint64_t seed = 1;
    for (int round = 0; round < 100000; round++) {
        autobuf struct buf target = {0}, shown = {0}, back = {0};
        random_target(&target, &seed);
        uint32_t depth = (uint32_t)random_below(&seed, 4);
        symlink_to_host(&shown, buf_text(&target), depth, HOME);
        symlink_to_container(&back, buf_text(&shown), MOUNT);

        bool absolute = shown.data[0] == '/';
        if (absolute)
            assert_memory_equal(shown.data, HOME "/", strlen(HOME "/"));
        if (absolute && shown.data[strlen(HOME "/")] == '.')
            assert_string_equal(buf_text(&back), buf_text(&target));
        else if (absolute)
            assert_string_equal(buf_text(&back), shown.data + strlen(HOME));
        assert_true(climbs_first_and_at_most(shown.data, absolute ? 0 : depth));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(links_read_as_documented),
        cmocka_unit_test(no_link_leads_out_and_those_that_would_are_turned_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
