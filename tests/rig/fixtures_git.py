"""A git server that containers can reach, with one repository that has a little of everything."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest

from .process import run


class GitServer:
    """`commits` maps each ref of project.git to its commit. Each commit's file `ref` names it."""

    user = "alice"
    password = "p@ss w/$(ord)'\\n"

    def __init__(self, root, address):
        self.root = root
        self.address = address
        self.login = f"{self.user}:{quote(self.password, safe='')}"
        self.commits = {}

        self.git("init", "--bare", "--initial-branch=main", "empty.git")
        self.git("init", "--initial-branch=main", "project.git")
        self.add("main", "refs/heads/main")
        self.git("-C", "project.git", "checkout", "--detach")
        self.add("feature/x", "refs/heads/feature/x")
        self.add("--upload-pack=id", "refs/heads/--upload-pack=id")
        self.add("refs/pull/1/head", "refs/pull/1/head")
        self.add("v1", None)
        self.git("-C", "project.git", "tag", "--annotate", "--message=v1", "v1")
        self.git("-C", "project.git", "checkout", "main")

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.root)}
        return run("git", *identity, *arguments, cwd=self.root, env=variables).stdout.strip()

    def add(self, name, ref):
        (self.root / "project.git" / "ref").write_text(name)
        self.git("-C", "project.git", "add", "ref")
        self.git("-C", "project.git", "commit", f"--message={name}")
        self.commits[name] = self.git("-C", "project.git", "rev-parse", "HEAD")
        if ref:
            self.git("-C", "project.git", "update-ref", ref, "HEAD")

    def url(self, area="public", name="project.git", login=None):
        """`area` is public, private, moved or slow: see git_server.py."""
        return f"http://{f'{login}@' if login else ''}{self.address}/{area}/{name}"

    def let_go(self):
        """Lets requests for `slow` through, for the rest of the test."""
        (self.root / "go").touch()


@pytest.fixture(scope="session")
def session_git_server(engine, scratch):
    root = Path(tempfile.mkdtemp(prefix="git-", dir=scratch))
    ports = [engine.free_port(), engine.free_port()]
    server = GitServer(root, f"{engine.gateway}:{ports[0]}")
    script = Path(__file__).with_name("git_server.py")
    with contextlib.ExitStack() as stack:
        for port in ports:
            command = [sys.executable, script, port, root, server.user, server.password]
            stack.enter_context(engine.serve(*command, port=port))
        yield server


@pytest.fixture
def git_server(session_git_server):
    (session_git_server.root / "go").unlink(missing_ok=True)
    return session_git_server
