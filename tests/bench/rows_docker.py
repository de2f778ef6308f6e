"""Rows that compare commands, copies and the lifecycle with the docker CLI."""

import contextlib
import json
import os
import socket
import threading
import time

from rig import DEBIAN, run, wait_for

from . import work
from .harness import MIB, each, row, timed
from .report import Line


@contextlib.contextmanager
def container(engine):
    """A container as `docker run` makes it when told nothing more."""
    image = engine.image(DEBIAN)
    name = engine.docker("run", "--detach", "--init", image, "sleep", "infinity").stdout.strip()
    try:
        yield name
    finally:
        engine.docker("rm", "--force", name)


def run_true(workspace):
    workspace.write("exec", "true")


@row("true")
def true(bench):
    """one command, against docker exec"""

    def ours():
        seconds = each(200, lambda _: run_true(side.workspace))
        assert side.workspace.read("exit") == "0"
        return seconds

    def theirs():
        return each(10, lambda _: bench.engine.docker("exec", name, "true"))

    with bench.sbxfs() as side, container(bench.engine) as name:
        figures = bench.medians([("docker", theirs), ("sbxfs", ours)])
        yield Line("run `true`", figures, faster=20)


def time_create(sbx):
    workspace = sbx.workspace("new")
    seconds, _ = timed(lambda: (workspace.path.mkdir(), run_true(workspace)))
    workspace.write("status", "destroy")
    return seconds


def time_wake(workspace):
    workspace.write("status", "stop")
    return timed(run_true, workspace)[0]


def creation(bench, pool):
    def ours():
        wait_for(lambda: len(sbx.containers()) == pool, "the pool to fill")
        time.sleep(pool)  # and to be connected
        seconds = time_create(sbx)
        time.sleep(pool)  # the pool's refilling must not slow the other side
        return seconds

    def theirs():
        with contextlib.ExitStack() as stack:
            started, name = timed(stack.enter_context, container(bench.engine))
            return started + timed(bench.engine.docker, "exec", name, "true")[0]

    with bench.mount("network=bridge", f"pool={pool}") as sbx:
        sbx.start()
        return bench.medians([("docker", theirs), ("sbxfs", ours)])


@row("create")
def create(bench):
    """mkdir and a first command, against docker run and docker exec"""
    yield Line("create and first command", creation(bench, pool=0), faster=1)


@row("pool")
def from_pool(bench):
    """the same, with pool=1"""
    yield Line("create and first command, with `pool`", creation(bench, pool=1), faster=10)


@row("wake")
def wake(bench):
    """a command in a stopped workspace, against docker start and docker exec"""
    docker = bench.engine.docker

    def ours():
        return time_wake(side.workspace)

    def theirs():
        docker("stop", name)
        return timed(lambda: (docker("start", name), docker("exec", name, "true")))[0]

    with bench.sbxfs("network=bridge") as side, container(bench.engine) as name:
        figures = bench.medians([("docker", theirs), ("sbxfs", ours)])
        yield Line("wake and first command", figures, faster=1)


@row("fence")
def fence(bench):
    """what network=fenced adds to the create and wake rows"""

    def cost(name, function, fenced, bridged):
        figures = bench.medians(
            [("fenced", lambda: function(fenced)), ("bridge", lambda: function(bridged))]
        )
        added = None if None in figures.values() else figures["fenced"] - figures["bridge"]
        yield Line(f"{name} and first command, fenced", {"sbxfs": figures["fenced"]})
        yield Line(f"the fence's share of that {name}", {"sbxfs": added})

    with bench.mount("network=fenced") as fenced, bench.mount("network=bridge") as bridged:
        workspaces = [sbx.start().mkdir() for sbx in (fenced, bridged)]
        yield from cost("create", time_create, fenced, bridged)
        yield from cost("wake", time_wake, *workspaces)


@row("cp")
def copy_large(bench):
    """cp of a large file in and out, against docker cp"""
    source, copy = bench.scratch / "large", bench.scratch / "copy"
    source.write_bytes(bench.payload)

    def copy_in(program, destination):
        side.reset()
        seconds, _ = timed(program, source, destination)
        assert (side.store / "large").read_bytes() == bench.payload, "the copy differs"
        return seconds

    def copy_out(program, origin):
        copy.unlink(missing_ok=True)
        work.prepare_large(side, bench.payload)
        seconds, _ = timed(program, origin, copy)
        assert copy.read_bytes() == bench.payload, "the copy differs"
        return seconds

    def contenders(function):
        inside = f"{side.container}:/workspace/large"
        return [
            ("docker", lambda: function(lambda *ends: bench.engine.docker("cp", *ends), inside)),
            ("sbxfs", lambda: function(lambda *ends: run("cp", *ends), side.dir / "large")),
        ]

    with bench.sbxfs() as side:
        yield Line("copy 256 MiB in", bench.medians(contenders(copy_in)), faster=1)
        yield Line("copy 256 MiB out", bench.medians(contenders(copy_out)), faster=1)


@row("shell")
def shell(bench):
    """a file read with transport=shell, against docker exec cat"""

    def read(data, function):
        work.prepare_large(side, data)
        seconds, received = timed(function)
        assert received == data, "the file read back differs"
        return seconds

    def ours():
        return run("cat", side.dir / "large", text=False).stdout

    def theirs():
        command = ["exec", side.container, "cat", "/workspace/large"]
        return bench.engine.docker(*command, text=False).stdout

    with bench.sbxfs("transport=shell") as side:
        for title, data in ("8 kB", bench.payload[:8000]), ("64 MiB", bench.payload[: 64 * MIB]):
            contenders = [
                ("docker", lambda: read(data, theirs)),
                ("sbxfs", lambda: read(data, ours)),
            ]
            yield Line(f"`transport=shell`: read {title}, cold", bench.medians(contenders))


@contextlib.contextmanager
def exec_stream(engine, name, command):
    """Yields a function that sends to the command, and one that receives a number of bytes."""

    def post(path, body, headers=""):
        body = json.dumps(body)
        connection.sendall(
            f"POST {path} HTTP/1.1\r\nHost: engine\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n{headers}\r\n{body}".encode()
        )
        while replies.readline().strip():
            pass

    def receive(size):
        while size > 0:
            frame = replies.read(int.from_bytes(replies.read(8)[4:], "big"))
            assert frame, "the stream ended early"
            size -= len(frame)

    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
        connection.connect(os.fspath(engine.socket))
        post(f"/containers/{name}/exec", dict(Cmd=command, AttachStdin=True, AttachStdout=True))
        exec_id = json.loads(replies.readline())["Id"]
        post(f"/exec/{exec_id}/start", {}, "Connection: Upgrade\r\nUpgrade: tcp\r\n")
        yield connection.sendall, receive


@row("stream")
def stream(bench):
    """the engine's exec stream itself: the limit for a relayed connection"""

    def round_trip():
        return each(1000, lambda _: (send(b"x"), receive(1)))

    def echo():
        threading.Thread(target=send, args=[payload], daemon=True).start()
        return timed(receive, len(payload))[0]

    payload = bench.payload
    with container(bench.engine) as name, exec_stream(bench.engine, name, ["cat"]) as ends:
        send, receive = ends
        yield Line("exec stream: a round trip", bench.medians([("docker", round_trip)]))
        yield Line("exec stream: 256 MiB there and back", bench.medians([("docker", echo)]))
