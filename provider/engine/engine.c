#include "provider/engine/engine.h"

#include "provider/engine/docker/docker.h"

#include <errno.h>
#include <string.h>

int engine_open(const struct engine_options *options, struct engine **engine, struct cause *why)
{
    if (strcmp(options->provider, "docker") == 0)
        return docker_open(options, engine, why);
    return fail(why, -EINVAL, "provider \"%s\" is not supported; use docker, which covers Podman",
                options->provider);
}
