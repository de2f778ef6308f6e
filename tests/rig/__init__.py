"""Real engines and real mounts, for the tests and the benchmark. conftest.py is the guide."""

from .cluster import Cluster
from .engine import BUSYBOX, DEBIAN, Engine
from .mount import Mount, Workspace
from .paths import BUILD, ROOT, SBXCTL, SBXFS
from .process import raises_errno, run, wait_for
from .user import USER, as_user

__all__ = [
    "BUILD",
    "BUSYBOX",
    "DEBIAN",
    "ROOT",
    "SBXCTL",
    "SBXFS",
    "USER",
    "Cluster",
    "Engine",
    "Mount",
    "Workspace",
    "as_user",
    "raises_errno",
    "run",
    "wait_for",
]
