/* YAML, as far as a kubeconfig uses it. */
#pragma once

#include "provider/base/buf.h"
#include "provider/base/cause.h"
#include "provider/engine/client/json.h"

/*
 * Gives the first document as JSON in which every scalar is a string or null, or NULL if there is
 * none. `why` never quotes the text, which holds secrets.
 */
int yaml_to_json(struct bytes text, cJSON **json, struct cause *why);
