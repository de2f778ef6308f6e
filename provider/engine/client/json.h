/* The engine's JSON, where any member may be missing or of another type. */
#pragma once

#include "provider/base/scope.h"

#include <cJSON.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

DEFINE_CLEANUP(cJSON, cJSON_Delete)
#define autojson CLEANUP(cJSON_Deletep)

/* Unlike cJSON_AddNumberToObject(), never prints an exponent, which the engine would refuse. */
void json_add_integer(cJSON *object, const char *key, uint64_t value);

/* `strings` is NULL or ended by NULL. */
void json_add_strings(cJSON *object, const char *key, const char *const *strings);

#define STRINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The rest take NULL for `object`. */

static inline const cJSON *json_get(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

/* NULL unless the member is a string. */
static inline const char *json_string(const cJSON *object, const char *key)
{
    return cJSON_GetStringValue(json_get(object, key));
}

/* Empty unless the member is a string. */
static inline const char *json_text(const cJSON *object, const char *key)
{
    const char *text = json_string(object, key);
    return text ? text : "";
}

static inline bool json_is(const cJSON *object, const char *key, const char *text)
{
    return strcmp(json_text(object, key), text) == 0;
}

/* 0 unless the member is a number. */
static inline double json_number(const cJSON *object, const char *key)
{
    const cJSON *member = json_get(object, key);
    return cJSON_IsNumber(member) ? member->valuedouble : 0;
}
