/* What the objects of a workspace have in common: names, labels and owners. */
#pragma once

#include "provider/engine/labels.h"

/* Holds a label's value, or the name of one of our objects. */
struct label {
    char text[64];
};

/* Sixteen hexadecimal digits. */
struct label digest_of(const char *text);

/* The text itself if Kubernetes allows it as a label's value, and else its digest. */
struct label label_for(const char *text);

/* The name of a workspace's claim, pod and network policy. */
struct label object_name(const char *id);

/* The workspace whose claim or pod this is, or NULL. */
const char *object_workspace(const cJSON *object);

/* An object that has only a name and these labels, which it takes over and makes valid. */
cJSON *object_new(const char *name, cJSON *labels);

/* Has the cluster delete `object` once `owner` is gone. */
void object_set_owner(cJSON *object, const cJSON *owner);

/* The object at `key`, which is added if it is missing. */
cJSON *json_branch(cJSON *object, const char *key);

/* Adds an object to the array at `key`, which is added if it is missing. */
cJSON *json_append(cJSON *object, const char *key);

/* Adds an integer as text, with a suffix such as "m". */
void json_add_quantity(cJSON *object, const char *key, uint64_t value, const char *suffix);
