"""The process that frees a test from a hung mount, and cleans up however the tests end.

A request that a FUSE daemon has read cannot be interrupted, even by SIGKILL, so a time limit
inside the waiting process is not enough: another process must abort the connection.
"""

import contextlib
import ctypes
import os
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .engine import ENGINE_SCRIPT
from .paths import ROOT
from .user import user_may_mount

MNT_FORCE, MNT_DETACH = 1, 2


def fuse_mounts():
    """Every FUSE mount point, found without touching any."""
    lines = Path("/proc/self/mounts").read_bytes().splitlines()
    return [
        Path(os.fsdecode(point.decode("unicode_escape").encode("latin-1")))
        for _, point, kind, *_ in map(bytes.split, lines)
        if kind.split(b".")[0] == b"fuse"
    ]


def abort_mounts(directory):
    """Fails every request to the FUSE mounts at or under `directory`, and detaches them."""
    for point in fuse_mounts():
        if point.is_relative_to(directory):
            ctypes.CDLL(None).umount2(bytes(point), MNT_FORCE | MNT_DETACH)


class Janitor:
    """Owns `scratch`, the directory in which all engines and mounts are made."""

    def __enter__(self):
        # Not /tmp, which is often too small for images. The path must be short, for sockets.
        self.scratch = Path(tempfile.mkdtemp(prefix="sbxfs-", dir="/var/tmp"))
        self.scratch.chmod(0o755)
        self._process = subprocess.Popen(
            [sys.executable, "-Bc", "from rig.janitor import main; main()", self.scratch],
            cwd=ROOT / "tests",
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_):
        self._process.communicate(b"end\n")
        assert self._process.returncode == 0, f"could not clean up {self.scratch}"

    @contextlib.contextmanager
    def limit(self, seconds):
        """Aborts every mount if the block takes longer than this."""
        self._process.stdin.write(b"%f\n" % seconds)
        try:
            yield
        finally:
            self._process.stdin.write(b"0\n")


@user_may_mount()
def main():
    scratch = Path(sys.argv[1])
    orders = open(0, "rb", buffering=0)
    limit = None
    while True:
        if not select.select([orders], [], [], limit)[0]:
            abort_mounts(scratch)
        elif (order := orders.readline()) in (b"", b"end\n"):
            break
        else:
            limit = float(order) or None

    abort_mounts(scratch)
    for namespace in scratch.glob("engine-*/net"):
        subprocess.run([ENGINE_SCRIPT, "remove", namespace.parent], check=True)
    shutil.rmtree(scratch)
