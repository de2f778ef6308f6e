import argparse
import collections
import multiprocessing
import os
import random
import re
import statistics
import sys
import time
import traceback
from pathlib import Path

from rig import BUSYBOX, Engine, Mount, wait_for, world
from rig.janitor import Janitor

from . import faults
from .load import User, Wrong

AFTERMATH = 3  # seconds for which a fault that is over still excuses a step that begins
ENDING = 300  # seconds within which everything must have ended
GROWTH_ALLOWED = 1.15


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/soak [plain | sanitized | threads]",
        description="Keeps workspaces under mixed load and random faults, and checks every result.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--minutes", type=float, default=20, help="how long")
    add("--workspaces", type=int, default=20, help="how many, each with a process that uses it")
    add("--rate", type=float, default=10, help="steps a second, over all workspaces")
    add("--calm", type=float, default=8, help="mean seconds between faults")
    add("--seed", type=int, default=1, help="for steps and faults; their timing still varies")
    return parser.parse_args()


class Seat:
    """A workspace, and what its user's process shares with the one that injects faults."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.excused_until = multiprocessing.RawValue("d", 0)
        self.busy = multiprocessing.RawValue("b")
        self.steps, self.excused, self.failures = (multiprocessing.RawValue("i") for _ in range(3))

    def attempt(self, user, step):
        began = time.monotonic()
        self.steps.value += 1
        self.busy.value = True
        try:
            step(user)
        except (OSError, Wrong) as error:
            if isinstance(error, OSError) and began < self.excused_until.value:
                self.excused.value += 1
            else:
                self.failures.value += 1
                print(time.strftime("%T"), self.workspace.name, traceback.format_exc(), flush=True)
            return False
        finally:
            self.busy.value = False
        return True

    def use(self, arguments, end):
        user = User(self.workspace, random.Random(f"{arguments.seed} {self.workspace.name}"))
        step = None
        while time.monotonic() < end:
            time.sleep(user.dice.uniform(0, 2 * arguments.workspaces / arguments.rate))
            step = step or user.choose_step()
            if self.attempt(user, step) or step is not User.start_again:
                step = None
        wait_for(lambda: time.monotonic() > self.excused_until.value, "the last fault", ENDING)
        self.attempt(user, step or User.scan)


def inject(engine, seats, dice):
    kinds = faults.OF_A_WORKSPACE | faults.OF_THE_ENGINE
    fault = dice.choices(list(kinds), kinds.values())[0]
    busy = [seat for seat in seats if seat.busy.value]
    struck = seats if fault in faults.OF_THE_ENGINE else [dice.choice(busy or seats)]
    target = engine if fault in faults.OF_THE_ENGINE else struck[0].workspace
    for seat in struck:
        seat.excused_until.value = float("inf")
    print(time.strftime("%T"), fault.__name__, getattr(target, "name", ""), flush=True)
    try:
        fault(target)
    except FileNotFoundError:
        pass  # its user is starting again
    finally:
        for seat in struck:
            seat.excused_until.value = time.monotonic() + AFTERMATH
    return fault.__name__


def usage(mount):
    """The daemon's own memory in MiB, its descriptors and its threads."""
    process = Path(f"/proc/{mount.process.pid}")
    memory = int(re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1]) / 1024
    return memory, len(os.listdir(process / "fd")), len(os.listdir(process / "task"))


def is_sanitized(mount):
    """A sanitizer brings its own allocator and records, so the size is then not the daemon's."""
    return re.search(r"/lib[at]san\.", Path(f"/proc/{mount.process.pid}/maps").read_text())


def soak(mount, seats, arguments):
    """Returns what was wrong."""
    end = time.monotonic() + arguments.minutes * 60
    users = [multiprocessing.Process(target=seat.use, args=(arguments, end)) for seat in seats]
    dice, injected, memory = random.Random(arguments.seed), collections.Counter(), []
    for user in users:
        user.daemon = True
        user.start()
    while time.monotonic() + 2 * arguments.calm < end or len(memory) < 4:
        time.sleep(dice.uniform(0, 2 * arguments.calm))
        assert mount.process.poll() is None, "the daemon has ended"
        memory.append(usage(mount)[0])
        if time.monotonic() < end:
            injected[inject(mount.engine, seats, dice)] += 1
    for user in users:
        user.join()

    steps, excused, failures = (
        sum(getattr(seat, count).value for seat in seats)
        for count in ("steps", "excused", "failures")
    )
    size = len(memory) // 4
    quarters = [statistics.median(memory[i * size:(i + 1) * size]) for i in range(4)]
    print(f"{steps} steps: {excused} failed during a fault, {failures} otherwise")
    print(f"{injected.total()} faults:", ", ".join(f"{n} {f}" for f, n in injected.most_common()))
    print("MiB in each quarter:", ", ".join(f"{quarter:.1f}" for quarter in quarters))
    findings = {
        "steps failed with no fault to excuse them": failures > 0,
        "a user's process crashed": any(user.exitcode != 0 for user in users),
        "memory grew": quarters[3] > GROWTH_ALLOWED * quarters[1] and not is_sanitized(mount),
    }
    return [finding for finding, found in findings.items() if found]


def check_leaks(mount, seats, before):
    for seat in seats:
        seat.workspace.write("status", "destroy")
    assert not mount.containers() + mount.volumes(), "containers or volumes are left"
    mount.names()
    wait_for(
        lambda: all(now <= then for now, then in zip(usage(mount)[1:], before[1:])),
        f"descriptors and threads to fall to {before[1:]}",
    )


def main():
    arguments = parse_arguments()
    with (
        Janitor() as janitor,
        Engine(janitor.scratch) as engine,
        world.listener(engine.enter),
        Mount(engine, image=BUSYBOX, network=None) as mount,
        janitor.limit(arguments.minutes * 60 + 3 * ENDING),
    ):
        mount.env["ASAN_OPTIONS"] += ":quarantine_size_mb=32"  # or it would look like growth
        mount.start()
        print("The daemon logs to", mount.dir / "stderr", flush=True)
        seats = [Seat(mount.create(f"w{number}")) for number in range(arguments.workspaces)]
        before = usage(mount)
        findings = soak(mount, seats, arguments)
        if findings:
            print(mount.stderr())
        check_leaks(mount, seats, before)
    print("FAILED: " + "; ".join(findings) if findings else "Passed")
    return 1 if findings else 0


sys.exit(main())
