#include "ctl/value.h"

#include "provider/base/typed.h"
#include "provider/base/words.h"

#include <string.h>
#include <sys/param.h>

const char *ctl_take_value(char *text, struct ctl_request *request)
{
    const char *value = typed_trim(text);
    if (*value)
        return value;
    ctl_end(request, 0);
    return NULL;
}

void ctl_refuse_lines(struct ctl_request *request, const char *text, int error, struct cause *why)
{
    autobuf struct buf words = {0};
    struct cause ignored;
    int taken = 1;
    while (taken > 0)
        taken = words_take_line(&text, &words, &ignored);

    request->open->torn = taken < 0;
    fail(why, error, "%s: %s%s", request->file->name, why->text,
         taken < 0 ? " (bash's echo writes each line by itself; use /bin/echo or cat FILE)" : "");
    ctl_refuse(request->place, request, error, why);
}

void ctl_show_json(cJSON *json, struct buf *out)
{
    autofree char *text = cJSON_Print(json);

    /* A path or a container's last words may be any bytes, and parsers would refuse the whole. */
    for (char *at = text; *(at += typed_utf8_span(at));)
        *at = '?';
    buf_printf(out, "%s\n", text);
    cJSON_Delete(json);
}

const char *ctl_status_word(const struct workspace *workspace)
{
    static const char *const words[] = {
        [WORKSPACE_CREATING] = "creating", [WORKSPACE_RUNNING] = "running",
        [WORKSPACE_STOPPED] = "stopped",   [WORKSPACE_EXPIRED] = "expired",
        [WORKSPACE_FAILED] = "failed",     [WORKSPACE_GONE] = "destroyed",
    };
    return words[workspace_status(workspace)];
}

int ctl_first_word_size(const char *text)
{
    return (int)MIN(strcspn(text, TYPED_SPACES "="), 32);
}
