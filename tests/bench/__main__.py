import argparse
import os
import platform
import re
import sys
from pathlib import Path

from rig import DEBIAN, SBXFS, Engine, run
from rig.janitor import Janitor

from . import rows_files, rows_docker, rows_sbxctl, rows_resources  # noqa: F401 (in this order)
from . import rows_kubernetes  # noqa: F401
from .harness import ROWS, Bench
from .report import print_heading, print_line

GROUPS = ["main", "further", "kubernetes"]
GIT_CONFIG = """
[safe]
directory = *
[user]
name = bench
email = bench@localhost
[gc]
auto = 0
"""


def parse_arguments():
    listing = "".join(
        f"\n{group} rows:\n"
        + "".join(f"  {name:17}{f.__doc__}\n" for name, (of, f) in ROWS.items() if of == group)
        for group in GROUPS
    )
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Times sbxfs beside the local disk, sshfs and the docker CLI.",
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="run only these rows")
    add("--group", choices=[*GROUPS, "all"], default="main", help="the rows to run (default main)")
    add("--repeat", type=int, default=3, metavar="N", help="take the median of N runs (default 3)")
    add("--tree", type=Path, metavar="DIR", help="work on a copy of DIR, not on a generated tree")
    add("--seed", type=int, default=1, metavar="N", help="for generated trees and data")
    add("--no-sshfs", action="store_true", help="leave out sshfs, which takes most of the time")
    add("-o", dest="options", action="append", default=[], metavar="SETTING", help="for sbxfs")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"no row is named {unknown[0]}: choose from {', '.join(ROWS)}")
    if arguments.repeat < 1:
        parser.error("--repeat must be at least 1")
    if arguments.tree and not arguments.tree.is_dir():
        parser.error(f"{arguments.tree} is not a directory")
    return arguments


def print_conditions(bench):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    docker = bench.engine.docker("version", "--format={{.Server.Version}}").stdout.strip()
    sshfs = re.search(r"SSHFS version (\S+)", run("sshfs", "--version").stdout)[1]
    print(f"{run(SBXFS, '--version').stdout.splitlines()[0]}, Docker {docker}, sshfs {sshfs}")
    print(f"{os.cpu_count()} x {model[1] if model else platform.machine()}", end=", ")
    print(f"Linux {platform.release()}, load {os.getloadavg()[0]:.1f}")
    print(f"Tree: {bench.tree.describe()}. Medians of {bench.arguments.repeat}.\n")


def main():
    arguments = parse_arguments()
    names = arguments.rows or [n for n, (of, _) in ROWS.items() if arguments.group in (of, "all")]
    os.umask(0o022)
    with Janitor() as janitor, Engine(janitor.scratch) as engine, Bench(engine, arguments) as bench:
        (janitor.scratch / ".gitconfig").write_text(GIT_CONFIG)
        os.environ.update(HOME=str(janitor.scratch), GIT_CONFIG_NOSYSTEM="1", LC_ALL="C")
        engine.image(DEBIAN)
        print_conditions(bench)
        print_heading()
        for name in dict.fromkeys(names):
            for line in ROWS[name][1](bench):
                print_line(line)
    return 1 if bench.failed else 0


sys.exit(main())
