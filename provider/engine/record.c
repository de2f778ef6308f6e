#include "provider/base/alloc.h"
#include "provider/engine/engine.h"

#include <string.h>

#define HEX_DIGITS "0123456789abcdef"
#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static bool consists_of(const char *text, const char *characters)
{
    return text[strspn(text, characters)] == '\0';
}

bool is_workspace_id(const char *text)
{
    return strlen(text) == WORKSPACE_ID_SIZE && consists_of(text, HEX_DIGITS);
}

bool is_workspace_name(const char *text)
{
    return strspn(text, ALPHANUMERIC) > 0 && strlen(text) <= WORKSPACE_NAME_MAX &&
           consists_of(text, ALPHANUMERIC "_.-");
}

bool standing_is_valid(const struct standing *standing)
{
    return is_workspace_name(standing->name) && standing->deadline >= 0 &&
           standing->sleep_after >= 0 && consists_of(standing->commit, HEX_DIGITS);
}

bool record_has_same_fate(const struct record *one, const struct record *other)
{
    if (one->standing.ready != other->standing.ready)
        return false;
    if (one->state == CONTAINER_ABSENT || other->state == CONTAINER_ABSENT)
        return one->state == other->state;
    return one->standing.deadline == other->standing.deadline;
}

static char **strings_copy(char *const *strings)
{
    if (!strings)
        return NULL;
    size_t count = 0;
    while (strings[count])
        count++;
    char **copy = xcalloc(count + 1, sizeof *copy);
    for (size_t i = 0; i < count; i++)
        copy[i] = xstrdup(strings[i]);
    return copy;
}

void record_copy(struct record *copy, const struct record *record)
{
    *copy = *record;
    struct blueprint *blueprint = &copy->blueprint;
    blueprint->image = xstrdup(blueprint->image);
    blueprint->run = xstrdup(blueprint->run);
    blueprint->repo = xstrdup(blueprint->repo);
    blueprint->repo_key = xstrdup(blueprint->repo_key);
    blueprint->ref = xstrdup(blueprint->ref);
    blueprint->network = xstrdup(blueprint->network);
    blueprint->cache = xstrdup(blueprint->cache);
    blueprint->env = strings_copy(blueprint->env);
    blueprint->notes = xstrdup(blueprint->notes);
}

void record_clear(struct record *record)
{
    struct blueprint *blueprint = &record->blueprint;
    free(blueprint->image);
    free(blueprint->run);
    free(blueprint->repo);
    free(blueprint->repo_key);
    free(blueprint->ref);
    free(blueprint->network);
    free(blueprint->cache);
    for (char **variable = blueprint->env; variable && *variable; variable++)
        free(*variable);
    free(blueprint->env);
    free(blueprint->notes);
    *record = (struct record){0};
}

void records_free(struct record *records, size_t count)
{
    for (size_t i = 0; i < count; i++)
        record_clear(&records[i]);
    free(records);
}
