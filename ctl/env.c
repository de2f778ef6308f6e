/* env: variables for later commands. Their values can be written and never read. */
#include "ctl/value.h"
#include "provider/base/typed.h"
#include "provider/base/words.h"

#include <string.h>

static void show(const struct ctl_place *place, struct buf *out)
{
    struct bytes env = workspace_env(place->workspace);
    for (const char *entry = NULL; (entry = words_next(env, entry));)
        buf_printf(out, "%.*s\n", (int)strcspn(entry, "="), entry);
}

static void store(const struct ctl_place *place, char *text, struct ctl_request *request)
{
    struct cause why;
    text = typed_normalize(text);
    int error = workspace_apply_env(place->workspace, text, &why);
    if (error)
        ctl_refuse_lines(request, text, error, &why);
    else
        ctl_end(request, 0);
}

const struct ctl_file ctl_env_file = {.name = "env", .show = show, .store = store};
