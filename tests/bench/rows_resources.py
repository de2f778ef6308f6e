"""Rows for memory, and for a mount with many workspaces."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import BUSYBOX, run

from .harness import row, timed
from .report import Line, megabytes

REST = 5  # seconds


def memory(pid, field="VmRSS"):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)[1]) * 1024


def cpu_time(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def agent_pid(side):
    """The agent is the first process in the container to run a program that was unlinked."""
    listing = side.engine.docker("top", side.container, "-o", "pid", "--sort=start_time").stdout
    return next(
        pid for pid in listing.split()[1:] if os.readlink(f"/proc/{pid}/exe").endswith("(deleted)")
    )


@row("memory")
def resident_memory(bench):
    """resident memory: idle, and the peak over a 2 GiB file each way and 500 MB of output"""

    def lines(title, field):
        for name, pid, limit in ("daemon", daemon, 20e6), ("agent", agent, 4e6):
            figures = {"sbxfs": memory(pid, field)}
            yield Line(f"{name} memory, {title}", figures, under=limit, unit=megabytes)

    with bench.sbxfs("transport=agent") as side:
        daemon, agent = side.sbx.process.pid, agent_pid(side)
        yield from lines("idle", "VmRSS")

        side.run("dd if=/dev/zero of=large bs=1M count=2048")
        side.run("dd if=large iflag=nocache count=0; cmp -n 2GiB large /dev/zero; rm large")
        side.workspace.write("exec", "head -c 500000000 /dev/zero")
        assert side.run("cat ../output | wc -c") == "500000000\n"
        yield from lines("peak", "VmHWM")


@row("entries")
def entries(bench):
    """the daemon's memory for each of 100,000 cached entries, and once they are forgotten"""
    count = 100_000
    with bench.sbxfs("transport=agent") as side:
        side.workspace.exec(f"mkdir big; cd big; seq {count} | xargs touch")
        daemon = side.sbx.process.pid
        before = memory(daemon)
        assert side.run("ls -l big | wc -l") == f"{count + 1}\n"
        figures = {"sbxfs": (memory(daemon) - before) / count}
        yield Line("daemon memory per entry", figures, under=1000, unit=lambda n: f"{n:.0f} bytes")

        side.run("rm -r big")
        time.sleep(REST)
        figures = {"sbxfs": memory(daemon) - before}
        yield Line("daemon memory kept afterwards", figures, under=4e6, unit=megabytes)


@row("fleet")
def fleet(bench):
    """200 workspaces, 20 of them running (takes minutes to set up)"""

    def create(number):
        workspace = sbx.create(f"w{number}")
        if number >= 20:
            workspace.write("status", "stop")

    def mount():
        sbx.stop()
        seconds, names = timed(lambda: sbx.start().names())
        assert len(names) == 200
        return seconds

    def list_root():
        seconds, listing = timed(run, "ls", "-l", sbx.path)
        assert len(listing.stdout.splitlines()) == 201
        return seconds

    def line(title, figure, **details):
        return Line(f"200 workspaces: {title}", {"sbxfs": figure}, **details)

    with bench.mount(image=BUSYBOX) as sbx:
        sbx.start()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(create, range(200)))
        yield line("mount", bench.medians([("sbxfs", mount)])["sbxfs"], under=1)
        yield line("`ls -l`", bench.medians([("sbxfs", list_root)])["sbxfs"])

        for number in range(20):
            sbx.workspace(f"w{number}").exec("true")
        daemon = sbx.process.pid
        time.sleep(2 * REST)  # the look for processes, and giving back memory, follow each use
        before = cpu_time(daemon)
        time.sleep(REST)
        yield line("CPU a second, at rest", max(cpu_time(daemon) - before, 0) / REST, under=0.001)
        yield line("daemon memory", memory(daemon), under=50e6, unit=megabytes)

        with bench.proxy(0) as (url, requests):
            sbx.env["DOCKER_HOST"] = url
            mount()
            before = requests()
            list_root()
            yield line("engine calls by `ls -l`", requests() - before, under=20, unit=str)
            sbx.stop()
