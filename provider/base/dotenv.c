#include "provider/base/dotenv.h"

#include "provider/base/words.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#define BLANKS " \t"

static size_t name_size(const char *text)
{
    size_t size = 0;
    while (isalnum((unsigned char)text[size]) || text[size] == '_')
        size++;
    return isdigit((unsigned char)*text) ? 0 : size;
}

static void unset(struct buf *env, const char *name, size_t size)
{
    for (const char *entry = NULL; (entry = words_next(buf_bytes(env), entry));) {
        if (strncmp(entry, name, size) == 0 && entry[size] == '=') {
            size_t start = (size_t)(entry - env->data);
            size_t length = strlen(entry) + 1;
            env->size -= length;
            memmove(env->data + start, entry + length, env->size - start);
            return;
        }
    }
}

static int refuse_syntax(struct cause *why)
{
    return fail(why, -EINVAL,
                "expected NAME=VALUE, where NAME is letters, digits and _ and does not start with "
                "a digit");
}

int env_assign(struct buf *env, const char *assignment, struct cause *why)
{
    size_t size = name_size(assignment);
    if (size == 0 || assignment[size] != '=')
        return refuse_syntax(why);
    unset(env, assignment, size);
    if (env->size + strlen(assignment) >= ENV_SIZE_MAX)
        return fail(why, -E2BIG, "the variables would exceed %d KiB; put large values in files",
                    ENV_SIZE_MAX / 1024);
    words_add(env, assignment);
    return 0;
}

/* `unset = 1` assigns. */
static bool take_verb(const char **text, const char *verb)
{
    size_t size = strlen(verb);
    if (strncasecmp(*text, verb, size) != 0)
        return false;
    size_t blanks = strspn(*text + size, BLANKS);
    if (blanks == 0 || (*text)[size + blanks] == '=')
        return false;
    *text += size + blanks;
    return true;
}

static bool at_line_end(const char **text)
{
    *text += strspn(*text, BLANKS);
    if (**text == '#')
        *text += strcspn(*text, "\n");
    return **text == '\n' || **text == '\0';
}

static int take_unset(const char **text, struct buf *env, struct cause *why)
{
    do {
        size_t size = name_size(*text);
        if (size == 0)
            return fail(why, -EINVAL, "unset takes the names of variables and nothing else");
        unset(env, *text, size);
        *text += size;
    } while (!at_line_end(text));
    return 0;
}

/* A bare value runs to the end of the line, or to a # that follows a blank. */
static void take_bare_value(const char **text, struct buf *value)
{
    const char *end = *text;
    for (const char *at = *text; *at && *at != '\n'; at++) {
        if (*at == '#' && strchr(BLANKS, at[-1]))
            break;
        if (!strchr(BLANKS, *at))
            end = at + 1;
    }
    buf_append(value, *text, (size_t)(end - *text));
    *text = end;
}

static int take_assignment(const char **text, struct buf *env, struct cause *why)
{
    size_t size = name_size(*text);
    const char *at = *text + size + strspn(*text + size, BLANKS);
    if (*at != '=')
        return refuse_syntax(why);
    at += 1 + strspn(at + 1, BLANKS);

    autobuf struct buf assignment = {0};
    buf_append(&assignment, *text, size);
    buf_puts(&assignment, "=");
    if (*at == '\'' || *at == '"') {
        int error = word_take(&at, true, &assignment, why);
        if (error)
            return error;
    } else {
        take_bare_value(&at, &assignment);
    }
    if (!at_line_end(&at))
        return fail(why, -EINVAL, "text follows a quoted value; put it inside the quotes");
    *text = at;
    return env_assign(env, buf_text(&assignment), why);
}

static size_t line_number(const char *text, const char *place)
{
    size_t line = 1;
    for (; text < place; text++)
        line += *text == '\n';
    return line;
}

int env_apply_dotenv(struct buf *env, const char *text, struct cause *why)
{
    autobuf struct buf changed = {0};
    buf_append(&changed, env->data, env->size);

    for (const char *at = text; *at;) {
        if (at_line_end(&at)) {
            at += *at == '\n';
            continue;
        }
        const char *start = at;
        take_verb(&at, "export");
        int error = take_verb(&at, "unset") ? take_unset(&at, &changed, why)
                                            : take_assignment(&at, &changed, why);
        if (error)
            return fail(why, error, "line %zu: %s", line_number(text, start), why->text);
    }

    buf_free(env);
    *env = changed;
    changed = (struct buf){0};
    return 0;
}
