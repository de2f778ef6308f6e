"""Ways to reach an engine other than its socket. Every server listens in the engine's network."""

import contextlib
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from .engine import Engine
from .process import run


@pytest.fixture
def relay(engine):
    """relay(target, limit=...) starts relay.py for the test, and returns its port."""
    script = Path(__file__).with_name("relay.py")
    with contextlib.ExitStack() as stack:

        def start(target, limit="inf"):
            port = engine.free_port()
            command = [sys.executable, script, port, target, limit]
            stack.enter_context(engine.serve(*command, port=port))
            return port

        yield start


def make_certificates(directory):
    """An authority (ca.pem), and cert.pem with key.pem for either end of a loopback connection."""
    directory.mkdir()
    request = ["openssl", "req", "-x509", "-days", "2", "-nodes", "-newkey", "ec"]
    request += ["-pkeyopt", "ec_paramgen_curve:prime256v1"]
    run(*request, "-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.pem", cwd=directory)
    run(
        *request,
        *("-subj", "/CN=peer", "-keyout", "key.pem", "-out", "cert.pem"),
        *("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"),
        *("-addext", "basicConstraints=CA:FALSE"),
        cwd=directory,
    )
    return directory


@pytest.fixture(scope="session")
def tls(scratch):
    """A Docker that asks for a client certificate at `url`. `strangers` are another authority's."""
    certificates = make_certificates(scratch / "certificates")
    url = "tcp://127.0.0.1:2376"
    options = ["--host", url, "--tlsverify", f"--tlscacert={certificates}/ca.pem"]
    options += [f"--tlscert={certificates}/cert.pem", f"--tlskey={certificates}/key.pem"]
    with Engine(scratch, options=options) as engine:
        strangers = make_certificates(scratch / "strangers")
        yield SimpleNamespace(
            engine=engine, url=url, certificates=certificates, strangers=strangers
        )


@pytest.fixture
def sshd(engine, tmp_path):
    """An sshd whose sessions use the session's Docker. With `env`, ssh holds the key to `url`."""
    port = engine.free_port()
    for key in "host", "client":
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key)
    (tmp_path / "known_hosts").write_text(f"* {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "sshd_config").write_text(
        f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {tmp_path}/host
        AuthorizedKeysFile {tmp_path}/client.pub
        AuthenticationMethods publickey
        StrictModes no
        PidFile none
        SetEnv DOCKER_HOST={engine.url} DOCKER_CONFIG={tmp_path}
        """
    )
    (tmp_path / "ssh_config").write_text(
        f"""
        IdentityFile {tmp_path}/client
        IdentitiesOnly yes
        UserKnownHostsFile {tmp_path}/known_hosts
        """
    )

    # ssh finds its configuration by the password file, whatever HOME says.
    wrapper = tmp_path / "bin" / "ssh"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/ssh_config "$@"\n')
    wrapper.chmod(0o755)

    os.makedirs("/run/sshd", exist_ok=True)
    with engine.serve("/usr/sbin/sshd", "-De", "-f", tmp_path / "sshd_config", port=port):
        yield SimpleNamespace(
            url=f"ssh://root@127.0.0.1:{port}",
            env={"PATH": f"{wrapper.parent}:{os.environ['PATH']}"},
            authorized_keys=tmp_path / "client.pub",
            logins=lambda: (engine.dir / f"server-{port}.log").read_text().count("Accepted"),
        )
