"""Finding a cluster and logging in to it, as kubectl does."""

import base64
import errno
import json
import shlex
import shutil
import sys
import time

import pytest

from rig import raises_errno, run, wait_for

PLUGIN = """#!/bin/sh
echo "$1 $EXTRA $KUBERNETES_EXEC_INFO" >>"${0%/*}/calls"
cat "${0%/*}/answer"
"""


def refusal(mount, *options, **settings):
    sbx = mount(*options, start=False, **settings)
    result = run(*sbx.command(), env=sbx.env, check=False)
    assert result.returncode != 0 and not sbx.mounted and result.stderr.count("\n") == 1
    return result.stderr


def test_a_list_of_files_with_contexts_and_relative_paths(mount, cluster, kubeconfig, tmp_path):
    first = kubeconfig(
        "\ufeff# by hand\r\ncurrent-context: wrong\r\n"
        "clusters:\r\n- name: local\r\n  cluster:\r\n    server: https://127.0.0.1:6443/\r\n"
        "    tls-server-name: kubernetes\r\n    certificate-authority: ../two/pki/ca.crt\r\n",
        "one/config",
    )
    second = kubeconfig(
        """
        current-context: right
        clusters: [{name: local, cluster: {server: "https://127.0.0.1:1"}}]
        contexts:
          - {name: right, context: &admin {cluster: local, user: admin, namespace: sbxfs}}
          - {name: 'arn:alias/x', context: *admin}
          - {name: wrong, context: {cluster: local, user: account}}
        users:
          - {name: admin, user: {client-certificate: pki/admin.crt, client-key: pki/admin.key}}
          - {name: account, user: {tokenFile: token}}
        """,
        "two/config",
    )
    shutil.copytree(cluster.dir / "pki", tmp_path / "two" / "pki")
    kubeconfig(cluster.token + "\n", "two/token")
    env = {"KUBECONFIG": f"{first}::{tmp_path}/missing:{second}"}

    assert 'in the namespace "default"' in refusal(mount, env=env)
    for option in "namespace=sbxfs", "kube_context=right", "kube_context=arn:alias/x":
        assert mount(option, env=env).names() == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_kubectl_reads_them(mount, cluster, tmp_path, encoding):
    config = cluster.config({"token": cluster.token, "username": "", "as-groups": []})
    parts = "".join(f"{key}: {json.dumps(value)}\n" for key, value in config.items())
    wrong = "current-context: wrong\n"
    merged = """
x: &base {cluster: local, user: sbxfs, namespace: wrong}
contexts:
- name: test
  context:
    <<: *base
    namespace: sbxfs
"""
    path = tmp_path / "my config"
    for text in json.dumps(config, indent="\t"), f"---\n{wrong}{parts}{merged}---\n{wrong}":
        path.write_text(text, encoding, newline="\r\n")
        cluster.kubectl("get", "pods", f"--kubeconfig={path}")
        assert mount(env={"KUBECONFIG": path}).names() == []


def test_the_usual_file_with_embedded_certificates(mount, cluster, kubeconfig, tmp_path):
    def data(name):
        return base64.b64encode((cluster.dir / "pki" / name).read_bytes()).decode()

    user = {"client-certificate-data": data("admin.crt"), "client-key-data": data("admin.key")}
    kubeconfig(cluster.config(user), ".kube/config")
    sbx = mount("namespace=absent", env={"KUBECONFIG": None, "HOME": tmp_path})
    with raises_errno(errno.EINVAL):
        sbx.create()
    assert 'namespaces "absent" not found' in sbx.log()


def test_the_service_account_of_a_pod(mount, cluster):
    variables = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": 6443}
    sbx = mount(env={"KUBECONFIG": None, **variables}, start=False)
    script = f"""
        mount -t tmpfs run /run; mkdir -p /run/secrets/kubernetes.io/serviceaccount
        cd /run/secrets/kubernetes.io/serviceaccount
        cp {cluster.dir}/pki/ca.crt .; printf sbxfs >namespace; printf %s "$0" >token
        {shlex.join(sbx.command())}
        trap 'umount {sbx.path}' EXIT
        echo gc >{sbx.path}/.ctl; cat {sbx.path}/.ctl
    """
    shown = run("unshare", "--mount", "sh", "-ec", script, cluster.token, env=sbx.env).stdout
    assert json.loads(shown)["provider"] == "kubernetes"


def test_an_exec_plugin_is_asked_again_when_its_token_expires_or_fails(mount, cluster, kubeconfig):
    def answer(token, life):
        expiry = time.strftime("%FT%TZ", time.gmtime(time.time() + life))
        kubeconfig({"status": {"token": token, "expirationTimestamp": expiry}}, "answer")

    def calls():
        return plugin.with_name("calls").read_text().splitlines()

    plugin = kubeconfig(PLUGIN, "plugin")
    plugin.chmod(0o755)
    command = {"command": "./plugin", "args": ["a b"], "env": [{"name": "EXTRA", "value": "$x"}]}
    version = "client.authentication.k8s.io/v1"
    user = {"exec": {"apiVersion": version, "provideClusterInfo": True, **command}}
    answer(cluster.token, 0)
    sbx = mount(f"kubeconfig={kubeconfig(cluster.config(user))}")
    request = json.loads(calls()[0].removeprefix("a b $x "))
    assert request["apiVersion"] == version and request["spec"]["interactive"] is False
    assert request["spec"]["cluster"]["server"] == "https://127.0.0.1:6443"

    answer("hush-hush", 3600)
    with raises_errno(errno.EACCES):
        sbx.ctl("gc")
    answer(cluster.token, 3600)
    sbx.ctl("gc")
    before = calls()
    sbx.ctl("gc")
    assert calls() == before and "hush-hush" not in sbx.stderr()


def test_logging_in_again_needs_no_remount(mount, cluster, namespace, kubeconfig):
    name, path = namespace()
    sbx = mount(f"kubeconfig={path}")

    def refused():
        return run("sh", "-c", 'echo gc >"$0"', sbx / ".ctl", check=False).returncode

    # The server remembers a good token for ten seconds.
    cluster.kubectl("delete", "serviceaccount", "sbxfs", namespace=name)
    wait_for(refused, "the token to be refused")
    assert "may have expired; log in again" in sbx.log()

    cluster.kubectl("create", "serviceaccount", "sbxfs", namespace=name)
    token = cluster.kubectl("create", "token", "sbxfs", namespace=name).stdout
    kubeconfig(cluster.config({"token": token}, name), name)
    sbx.ctl("gc")


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "names no cluster"),
        ("users:\n- name: a\n  user: {token: hush-hush\n", "line 4"),
        ("hush-hush", "should have clusters"),
        ("a: &a [*a]", "too deeply nested"),
        ("contexts: [{name: a}]", "no current context"),
        ("current-context: a", 'no context "a"'),
    ],
)
def test_a_broken_kubeconfig(mount, kubeconfig, text, cause):
    said = refusal(mount, f"kubeconfig={kubeconfig(text)}")
    assert cause in said and "hush-hush" not in said


def test_a_kubeconfig_that_does_not_get_in(mount, cluster, kubeconfig, tmp_path):
    good = {"token": cluster.token}
    failing = {"command": "sh", "args": ["-c", "echo hush-hush; echo session over >&2"]}
    port = cluster.free_port()
    web = [sys.executable, "-m", "http.server", "--bind=127.0.0.1", f"--directory={tmp_path}"]
    with cluster.serve(*web, port, port=port):
        for user, entry, cause in [
            ({"token": "hush-hush"}, {}, "may have expired"),
            ({"token": "hush-hush\r\nA: b"}, {}, "must be one word"),
            ({"tokenFile": "absent"}, {}, "cannot read the token"),
            ({"client-key-data": "hush-hush"}, {}, "not base 64"),
            ({"exec": {"command": "absent", "installHint": "get it"}}, {}, "get it"),
            ({"exec": failing}, {}, "session over"),
            ({**good, "as": "admin"}, {}, '"as", which is not supported'),
            ({}, {}, '"system:anonymous" cannot list resource "persistentvolumeclaims"'),
            (good, {"certificate-authority-data": ""}, "check certificate-authority"),
            (good, {"tls-server-name": "other"}, "cannot trust"),
            (good, {"server": "https://127.0.0.1:1"}, "cannot reach the cluster"),
            (good, {"proxy-url": "http://127.0.0.1:1"}, "port 1 "),
            (good, {"server": "a b"}, "not a URL"),
            (good, {"server": f"http://127.0.0.1:{port}"}, "status 404"),
        ]:
            path = kubeconfig(cluster.config(user, **entry))
            sbx = mount(f"kubeconfig={path}", deployment="refused", start=False)
            said = run(*sbx.command(), env=sbx.env, check=False).stderr
            assert cause in said and "hush-hush" not in said and said.count("\n") == 1
