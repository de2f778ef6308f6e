"""Programs that use control files, and what they leave running in a workspace."""

import contextlib
import os
import subprocess
import sys
import time

from .process import run, wait_for

PYTHON = [sys.executable, "-c"]


def shell(program, workspace, script, **options):
    """Runs `script` on the host, in the workspace's own directory."""
    return run(program, "-c", script, cwd=workspace.path, **options)


@contextlib.contextmanager
def started(workspace, *command, **options):
    """A host process in the workspace's own directory, which is killed on exit if it is alive."""
    process = subprocess.Popen(command, cwd=workspace.path, **options)
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def opened(path, flags=os.O_RDWR):
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_rest(descriptor):
    return b"".join(iter(lambda: os.read(descriptor, 1 << 20), b""))


def pid_in(workspace, name):
    """Waits until a command has written a process id to this file in workspace/."""
    path = workspace.files / name
    return int(wait_for(lambda: path.exists() and path.read_text().strip(), f"a pid in {name}"))


def is_alive(workspace, pid):
    """Asks through exec, so it replaces `output` and `exit`."""
    state = workspace.exec(f"grep State: /proc/{pid}/status 2>/dev/null || true")
    return bool(state) and "zombie" not in state


def wait_dead(workspace, pid):
    wait_for(lambda: not is_alive(workspace, pid), f"process {pid} to end")


def wait_blocked(process):
    """Waits until the process sleeps in a request to the mount."""

    def blocked():
        with open(f"/proc/{process.pid}/wchan") as wchan:
            return "request_wait_answer" in wchan.read()

    wait_for(lambda: blocked() and not time.sleep(0.05) and blocked(), "a request to block")
