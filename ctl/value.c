#include "ctl/value.h"

#include "provider/base/typed.h"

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

void ctl_show_json(cJSON *json, struct buf *out)
{
    autofree char *text = cJSON_Print(json);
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
