/* The network policies of a workspace and of its beacon. */
#include "provider/base/alloc.h"
#include "provider/base/ranges.h"
#include "provider/base/words.h"
#include "provider/engine/kubernetes/fence.h"
#include "provider/engine/kubernetes/object.h"
#include "provider/engine/kubernetes/probe/probe.h"

#include <errno.h>

static void select_pods(cJSON *parent, const char *id, const char *component)
{
    cJSON *labels = json_branch(json_branch(parent, "podSelector"), "matchLabels");
    cJSON_AddStringToObject(labels, LABEL_WORKSPACE, id);
    cJSON_AddStringToObject(labels, LABEL_COMPONENT, component);
}

static void add_port(cJSON *rule, const char *protocol, int number)
{
    cJSON *port = json_append(rule, "ports");
    cJSON_AddStringToObject(port, "protocol", protocol);
    cJSON_AddNumberToObject(port, "port", number);
}

static cJSON *add_range(cJSON *rule, const char *range)
{
    cJSON *block = json_branch(json_append(rule, "to"), "ipBlock");
    cJSON_AddStringToObject(block, "cidr", range);
    return block;
}

/* Kubernetes wants each exception to lie within its range. */
static void add_public_part(cJSON *rule, const char *whole)
{
    cJSON *except = cJSON_AddArrayToObject(add_range(rule, whole), "except");
    struct range outer, inner;
    for (const char *const *special = special_ranges; *special; special++) {
        if (range_parse(whole, &outer) && range_parse(*special, &inner) &&
            range_contains(&outer, &inner))
            cJSON_AddItemToArray(except, cJSON_CreateString(*special));
    }
}

static void allow_addresses(cJSON *spec, struct bytes allow_net)
{
    cJSON *rule = json_append(spec, "egress");
    add_public_part(rule, "0.0.0.0/0");
    add_public_part(rule, "2000::/3");
    for (const char *range = NULL; (range = words_next(allow_net, range));)
        add_range(rule, range);
}

static void allow_dns(cJSON *spec)
{
    cJSON *rule = json_append(spec, "egress");
    cJSON *peer = json_append(rule, "to");
    cJSON_AddStringToObject(json_branch(json_branch(peer, "namespaceSelector"), "matchLabels"),
                            "kubernetes.io/metadata.name", "kube-system");
    cJSON_AddStringToObject(json_branch(json_branch(peer, "podSelector"), "matchLabels"), "k8s-app",
                            "kube-dns");
    add_port(rule, "UDP", DNS_PORT);
    add_port(rule, "TCP", DNS_PORT);
}

/* With no rules yet, it lets nothing in or out. */
static cJSON *policy_new(const struct kubernetes *kubernetes, const struct blueprint *blueprint,
                         const cJSON *claim, const char *component)
{
    autofree char *name = xasprintf("%s-%s", meta(claim, "name"), component);
    cJSON *policy = object_new(name, container_labels(kubernetes->deployment, blueprint));
    object_set_owner(policy, claim);
    cJSON *spec = json_branch(policy, "spec");
    select_pods(spec, blueprint->id, component);
    json_add_strings(spec, "policyTypes", STRINGS("Ingress", "Egress"));
    cJSON_AddArrayToObject(spec, "ingress");
    cJSON_AddArrayToObject(spec, "egress");
    return policy;
}

static int put(const struct api *api, const cJSON *policy, struct cause *why)
{
    int error = api_create(api, POLICIES, policy, NULL, why);
    if (error == -EBUSY)
        error = api_patch(api, POLICIES, meta(policy, "name"), policy, NULL, why);
    return error;
}

int fence_raise(const struct kubernetes *kubernetes, const struct record *record,
                const cJSON *claim, struct cause *why)
{
    const struct blueprint *blueprint = &record->blueprint;
    autojson cJSON *fence = policy_new(kubernetes, blueprint, claim, "sandbox");
    cJSON *spec = json_branch(fence, "spec");
    cJSON *outward = json_append(spec, "egress");
    select_pods(json_append(outward, "to"), blueprint->id, "beacon");
    add_port(outward, "TCP", PROBE_ALLOWED_PORT);
    if (strcmp(blueprint->network, NETWORK_FENCED) == 0) {
        allow_addresses(spec, buf_bytes(&kubernetes->allow_net));
        allow_dns(spec);
    }

    /* Otherwise a policy that shields all pods could make an open workspace look fenced. */
    autojson cJSON *welcome = policy_new(kubernetes, blueprint, claim, "beacon");
    cJSON *inward = json_append(json_branch(welcome, "spec"), "ingress");
    select_pods(json_append(inward, "from"), blueprint->id, "sandbox");

    int error = put(&kubernetes->api, fence, why);
    if (error == 0)
        error = put(&kubernetes->api, welcome, why);
    if (error < 0)
        return fail(why, error, "cannot set its network policy: %s; or mount with network=bridge",
                    why->text);
    return 0;
}
