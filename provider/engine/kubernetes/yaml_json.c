#include "provider/engine/kubernetes/yaml_json.h"

#include <errno.h>
#include <yaml.h>

/* Aliases can make a short text stand for a huge or an endless tree. */
enum {
    DEPTH_MAX = 32,
    NODE_COST = sizeof(cJSON),
    TREE_MAX_SIZE = 32 * 1024 * 1024,
};

struct walk {
    yaml_document_t document;
    size_t size;
    const char *problem;
};

static cJSON *convert(struct walk *walk, int index, int depth);

static cJSON *convert_scalar(struct walk *walk, const yaml_node_t *node)
{
    const char *text = (const char *)node->data.scalar.value;
    walk->size += node->data.scalar.length;
    bool null = node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
    return null ? cJSON_CreateNull() : cJSON_CreateString(text);
}

static cJSON *convert_sequence(struct walk *walk, const yaml_node_t *node, int depth)
{
    cJSON *array = cJSON_CreateArray();
    for (const yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top && !walk->problem; item++)
        cJSON_AddItemToArray(array, convert(walk, *item, depth + 1));
    return array;
}

static cJSON *convert_mapping(struct walk *walk, const yaml_node_t *node, int depth)
{
    cJSON *object = cJSON_CreateObject();
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top && !walk->problem; pair++) {
        autojson cJSON *key = convert(walk, pair->key, depth + 1);
        if (cJSON_IsString(key))
            cJSON_AddItemToObject(object, key->valuestring, convert(walk, pair->value, depth + 1));
    }
    return object;
}

static cJSON *convert(struct walk *walk, int index, int depth)
{
    const yaml_node_t *node = yaml_document_get_node(&walk->document, index);
    walk->size += NODE_COST;
    if (depth > DEPTH_MAX || walk->size > TREE_MAX_SIZE)
        walk->problem = "it is too deeply nested, or too large";
    if (!node || walk->problem)
        return NULL;
    if (node->type == YAML_SEQUENCE_NODE)
        return convert_sequence(walk, node, depth);
    return node->type == YAML_MAPPING_NODE ? convert_mapping(walk, node, depth)
                                           : convert_scalar(walk, node);
}

int yaml_to_json(struct bytes text, cJSON **json, struct cause *why)
{
    CLEANUP(yaml_parser_delete) yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        abort();
    yaml_parser_set_input_string(&parser, text.size ? text.data : "", text.size);

    struct walk walk = {0};
    if (!yaml_parser_load(&parser, &walk.document))
        return fail(why, -EINVAL, "line %zu: %s", parser.problem_mark.line + 1, parser.problem);
    autojson cJSON *root = convert(&walk, 1, 0);
    yaml_document_delete(&walk.document);
    if (walk.problem)
        return fail(why, -EINVAL, "%s", walk.problem);
    *json = TAKE(root);
    return 0;
}
