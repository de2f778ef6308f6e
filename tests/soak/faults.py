"""What goes wrong. Each fault is over when its function returns."""

import contextlib
import os
import signal
import time


def on_container(workspace, *command):
    """The container may be stopped, or gone since an earlier fault. Then nothing happens."""
    container = workspace.container
    verb, *rest = command
    return workspace.engine.docker(verb, container, *rest, check=False).stdout if container else ""


def kill_agent(workspace):
    for line in on_container(workspace, "top", "-o", "pid,args").splitlines()[1:]:
        pid, program, *_ = line.split()
        if "sbxfs-agent" in program:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)


def kill_container(workspace):
    on_container(workspace, "kill")


def pause_container(workspace):
    on_container(workspace, "pause")
    time.sleep(2)
    on_container(workspace, "unpause")


def remove_container(workspace):
    on_container(workspace, "rm", "--force")


def stop_workspace(workspace):
    workspace.write("status", "stop")


def restart_workspace(workspace):
    workspace.write("status", "restart")


def freeze_engine(engine):
    os.kill(engine.pid, signal.SIGSTOP)
    try:
        time.sleep(3)
    finally:
        os.kill(engine.pid, signal.SIGCONT)


def restart_engine(engine):
    engine.restart()


# With their weights.
OF_A_WORKSPACE = {
    kill_agent: 30,
    kill_container: 15,
    pause_container: 15,
    remove_container: 10,
    stop_workspace: 10,
    restart_workspace: 10,
}
OF_THE_ENGINE = {freeze_engine: 5, restart_engine: 1}
