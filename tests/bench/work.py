"""Work on files. Each function prepares a side, times the work, and then checks its result."""

import math
import os
import random
import time

from rig import run

from .harness import MIB, each, timed
from .trees import digest

GREP = "grep -rc return tree || test $? = 1"
STALE_AFTER = 2  # seconds


def unpack(side, tree):
    side.reset()
    seconds, _ = timed(side.run, 'tar -xof "$1"', tree.archive)
    assert digest(side.store / "tree") == tree.digest, "the unpacked tree differs"
    return seconds


def list_cold(side, tree):
    def files(listing):
        rows = (line.split(maxsplit=5) for line in listing.splitlines() if line.startswith("-"))
        return sorted(row[4:] for row in rows)  # size, time and name

    command = "ls -lR --time-style=+%s tree"
    side.reset(tree.archive)
    seconds, listing = timed(side.run, command)
    truth = run("sh", "-c", command, cwd=side.store).stdout
    assert files(listing) == files(truth), "the listing differs"
    return seconds


def grep(side, tree, warm=False):
    side.reset(tree.archive)
    if warm:
        side.run(GREP)
    seconds, counts = timed(side.run, GREP)
    truth = run("sh", "-c", GREP, cwd=tree.home).stdout
    assert sorted(counts.splitlines()) == sorted(truth.splitlines()), "grep's counts differ"
    return seconds


def prepare_repository(side, tree):
    """Lets git record the files' attributes as this side shows them, as daily use would."""
    side.reset(tree.repository)
    side.run("cd tree; git status --porcelain; echo new > untracked")


def git_status(side, tree, warm=False):
    command = "git -C tree status --porcelain"
    prepare_repository(side, tree)
    if warm:
        side.run(command)
    else:
        side.remount()
    seconds, changes = timed(side.run, command)
    assert changes == "?? untracked\n", f"git status says {changes}"
    return seconds


def git_checkout(side, tree):
    prepare_repository(side, tree)
    seconds, _ = timed(side.run, "git -C tree checkout --quiet other")
    run("git", "-C", side.store / "tree", "diff", "--quiet", "other", "--")
    return seconds


def remove(side, tree):
    side.reset(tree.archive)
    seconds, _ = timed(side.run, "rm -r tree")
    assert not os.listdir(side.store), "files are left"
    return seconds


def save(side):
    def save_one(number):
        (side.dir / "file.tmp").write_bytes(b"%8000d" % number)
        (side.dir / "file.tmp").rename(side.dir / "file")

    side.reset()
    seconds = each(200, save_one)
    assert (side.store / "file").read_bytes() == b"%8000d" % 199, "the last save is lost"
    return seconds


def pieces(data):
    return (memoryview(data)[start:start + MIB] for start in range(0, len(data), MIB))


def write_large(side, payload):
    def write():
        with open(side.dir / "large", "wb", buffering=0) as file:
            for piece in pieces(payload):
                file.write(piece)

    side.reset()
    seconds, _ = timed(write)
    assert (side.store / "large").read_bytes() == payload, "the written file differs"
    return seconds


def prepare_large(side, payload):
    side.reset()
    (side.store / "large").write_bytes(payload)
    side.remount()


def read_large(side, payload):
    def read():
        with open(side.dir / "large", "rb", buffering=0) as file:
            for piece in pieces(received):
                file.readinto(piece)

    prepare_large(side, payload)
    received = bytearray(b"?") * len(payload)
    seconds, _ = timed(read)
    assert received == payload, "the file read back differs"
    return seconds


def read_randomly(side, payload):
    def read_one(number):
        offset = offsets[number]
        assert os.pread(file.fileno(), 4096, offset) == payload[offset:offset + 4096]

    prepare_large(side, payload)
    offsets = random.Random(0).sample(range(0, len(payload), 4096), 2000)
    with open(side.dir / "large", "rb") as file:
        return each(len(offsets), read_one)


def append(side, reopen):
    def append_one(number):
        with open(side.dir / "log", "ab") as file:
            file.write(lines[number])

    def append_all():
        with open(side.dir / "log", "ab", buffering=0) as file:
            for line in lines:
                file.write(line)

    side.reset()
    lines = [b"%79d\n" % number for number in range(2000)]
    seconds = each(len(lines), append_one) if reopen else timed(append_all)[0] / len(lines)
    assert (side.store / "log").read_bytes() == b"".join(lines), "the log differs"
    return seconds


def see_change(side):
    """From a write behind the mount until a cached file shows it; infinite if it stays stale."""
    side.reset()
    (side.dir / "file").write_text("old")
    (side.dir / "file").read_text()
    start = time.perf_counter()
    (side.store / "file").write_text("newer")
    while (side.dir / "file").stat().st_size != 5 or (side.dir / "file").read_text() != "newer":
        if time.perf_counter() - start > STALE_AFTER:
            return math.inf
        time.sleep(0.0001)
    return time.perf_counter() - start
