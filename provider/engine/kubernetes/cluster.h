/*
 * The API server, and how to reach it. Of its refusals, 400 and 422 are EINVAL, 401 and 403 are
 * EACCES but a quota's is EDQUOT, 404 is ENOENT, 409 is EBUSY, 410 is ESTALE and the rest are
 * EREMOTEIO.
 */
#pragma once

#include "provider/engine/client/link.h"
#include "provider/engine/kubernetes/login.h"

/* Nothing in it changes once it is found. */
struct cluster {
    struct server server;
    struct login *login; /* NULL without TLS, over which kubectl sends no credentials either */
    char *namespace;     /* the context's */
    char *address;
    char *host;   /* with its port, as its certificate names it */
    char *prefix; /* what goes before every path */

    struct buf authority;
    bool verify;
    char *proxy;                   /* NULL: as the environment says */
    struct curl_slist *connect_to; /* where it is, if that is not `host` */
};

/* Either of the names may be NULL. */
int cluster_find(const char *kubeconfig, const char *context, struct cluster **cluster,
                 struct cause *why);
void cluster_free(struct cluster *cluster);

/* The errno and cause for a Status object. */
int status_error(long code, const cJSON *status, struct cause *why);
