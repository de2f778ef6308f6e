"""Rows for sbxctl and for forwarded ports."""

import os
import shutil
import socket
import subprocess
import threading
import time

from rig import SBXCTL, run
from rig.tcp_server import tcp_server

from .harness import each, row, timed
from .report import Line, megabytes
from .rows_docker import container
from .trees import digest


@row("run")
def run_true(bench):
    """sbxctl run true, against docker exec"""
    with bench.sbxfs() as side, container(bench.engine) as name:
        contenders = [
            ("docker", lambda: each(10, lambda _: bench.engine.docker("exec", name, "true"))),
            ("sbxfs", lambda: each(100, lambda _: run(SBXCTL, "run", "true", cwd=side.dir))),
        ]
        yield Line("`sbxctl run true`", bench.medians(contenders), faster=10)


@row("pipe")
def pipe(bench):
    """256 MiB through sbxctl run cat, against docker exec -i cat; and a reader that stalls"""
    source = bench.scratch / "large"
    source.write_bytes(bench.payload)

    def through(*command):
        script = 'set -o pipefail; "$@" <"$0" | cmp - "$0"'
        environment = bench.engine.environment()
        return timed(lambda: run("bash", "-c", script, source, *command, env=environment))[0]

    def stall():
        before = side.sbx.memory()
        with subprocess.Popen([*ours, "/dev/zero"], stdout=subprocess.PIPE) as process:
            time.sleep(2)
            growth = side.sbx.memory() - before
            process.kill()
        return max(growth, 0)

    with bench.sbxfs() as side, container(bench.engine) as name:
        ours = [SBXCTL, "run", "-w", side.dir, "cat"]
        growth = stall()
        contenders = [
            ("docker", lambda: through("docker", "exec", "-i", name, "cat")),
            ("sbxfs", lambda: through(*ours)),
        ]
        yield Line("256 MiB through `sbxctl run cat`", bench.medians(contenders), faster=1)
        yield Line("daemon growth, stalled reader", {"sbxfs": growth}, under=4e6, unit=megabytes)


def compare_copies(bench, side, tree, ours, theirs):
    """Yields each direction and its figures. The command `theirs` takes what docker cp does."""
    outside = bench.scratch / "copied-tree"

    def copy_in(program, inside):
        side.reset()
        seconds, _ = timed(run, *program, tree.root, inside)
        assert digest(side.store / "tree") == tree.digest, "the copy differs"
        return seconds

    def copy_out(program, inside):
        shutil.rmtree(outside, ignore_errors=True)
        side.reset(tree.archive)
        seconds, _ = timed(run, *program, inside, outside)
        assert digest(outside) == tree.digest, "the copy differs"
        return seconds

    for direction, copy in ("in", copy_in), ("out", copy_out):
        contenders = [
            ("docker", lambda: copy(theirs, f"{side.container}:/workspace/tree")),
            ("sbxfs", lambda: copy(ours, side.dir / "tree")),
        ]
        yield direction, bench.medians(contenders)


@row("tree-cp")
def copy_tree(bench):
    """sbxctl cp of the tree in and out, against docker cp; also with an engine 20 ms away"""
    with bench.proxy(0.02) as (far, _):
        for prefix, url in ("", bench.engine.url), ("20 ms away: ", far):
            docker = [*bench.engine.enter, "docker", f"--host={url}", "cp"]
            with bench.sbxfs(url=url) as side:
                for way, figures in compare_copies(bench, side, bench.tree, [SBXCTL, "cp"], docker):
                    yield Line(f"{prefix}`sbxctl cp` the tree {way}", figures)


@row("port")
def port(bench):
    """what a forwarded port adds to a request, over the container's own address"""
    request = os.urandom(200)

    def exchange(connection):
        connection.sendall(request)
        assert connection.recv(len(request), socket.MSG_WAITALL) == request

    def kept_open(address):
        with bench.engine.tcp_socket() as connection:
            connection.connect(address)
            return each(1000, lambda _: exchange(connection))

    def connecting(address):
        def once(number):
            with connections[number] as connection:
                connection.connect(address)
                exchange(connection)

        connections = [bench.engine.tcp_socket() for _ in range(100)]
        return each(len(connections), once)

    with bench.sbxfs("network=bridge") as side, tcp_server(side.workspace, 3000, host="0.0.0.0"):
        networks = bench.engine.inspect(side.container)["NetworkSettings"]["Networks"]
        direct = (networks["bridge"]["IPAddress"], 3000)
        forwarded = ("127.0.0.1", side.workspace.forward(3000))
        for title, work in ("a request", kept_open), ("a new connection", connecting):
            times = bench.medians(
                [("local", lambda: work(direct)), ("sbxfs", lambda: work(forwarded))]
            )
            added = None if None in times.values() else max(times["sbxfs"] - times["local"], 0)
            yield Line(f"a forwarded port adds to {title}", {"sbxfs": added}, under=0.001)


@row("far-port", "further")
def far_port(bench):
    """32 MiB there and back through a forwarded port, with an engine 20 ms away"""
    data = bench.payload[: 32 << 20]

    def echo():
        with bench.engine.connect(forwarded) as connection, connection.makefile("rb") as reader:
            threading.Thread(target=connection.sendall, args=[data], daemon=True).start()
            seconds, echoed = timed(reader.read, len(data))
        assert echoed == data
        return seconds

    with bench.proxy(0.02) as (url, _), bench.sbxfs(url=url) as side:
        with tcp_server(side.workspace, 3000):
            forwarded = side.workspace.forward(3000)
            yield Line("20 ms away: a port echoes 32 MiB", bench.medians([("sbxfs", echo)]))
