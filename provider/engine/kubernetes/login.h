/* Who sbxfs is to the cluster: a token or a certificate, kept fresh. Any thread may call. */
#pragma once

#include "provider/engine/kubernetes/kubeconfig.h"

#include <curl/curl.h>

struct login;

/* Copies what it needs. `files` is where the context came from. */
struct login *login_new(const struct context *context, struct bytes files);
void login_free(struct login *login);

/* For one request. */
struct pass {
    char *header; /* NULL if there is no token */
    unsigned serial;
};

void pass_clear(struct pass *pass);

/* Blocks while a plugin runs. */
int login_pass(struct login *login, struct pass *pass, struct cause *why);

/* The cluster has refused this pass. The next one is made afresh, from the kubeconfig on. */
void login_refused(struct login *login, const struct pass *pass);

/* Has the handle present the client certificate, if there is one. */
void login_present(struct login *login, CURL *curl);
