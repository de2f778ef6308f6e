"""Rows that compare work on files with sshfs and the local disk."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from rig import USER

from . import work
from .harness import row, timed
from .report import Line
from .trees import digest


@row("unpack")
def unpack(bench):
    """tar -x of the tree"""
    yield Line("unpack the tree", bench.compare(work.unpack, bench.tree), faster=3)


@row("ls")
def list_cold(bench):
    """ls -lR on a fresh mount"""
    yield Line("`ls -lR`, cold", bench.compare(work.list_cold, bench.tree), faster=3)


@row("grep-cold")
def grep_cold(bench):
    """grep -r on a fresh mount"""
    yield Line("`grep -r`, cold", bench.compare(work.grep, bench.tree), faster=4)


@row("grep-warm")
def grep_warm(bench):
    """grep -r for the second time"""
    yield Line("`grep -r`, warm", bench.compare(work.grep, bench.tree, True), faster=4)


@row("status-cold")
def status_cold(bench):
    """git status on a fresh mount"""
    yield Line("`git status`, cold", bench.compare(work.git_status, bench.tree), faster=10)


@row("status-warm")
def status_warm(bench):
    """git status once more"""
    yield Line("`git status`, warm", bench.compare(work.git_status, bench.tree, True), faster=2)


@row("save")
def save(bench):
    """an editor's save"""
    yield Line("save 8 kB and rename", bench.compare(work.save), faster=2)


@row("rm")
def remove(bench):
    """rm -r of the tree"""
    yield Line("`rm -r` the tree", bench.compare(work.remove, bench.tree), faster=3)


@row("write")
def write(bench):
    """one large file in"""
    yield Line("write 256 MiB", bench.compare(work.write_large, bench.payload), faster=2)


@row("read")
def read(bench):
    """one large file out, on a fresh mount"""
    yield Line("read 256 MiB, cold", bench.compare(work.read_large, bench.payload), faster=2)


@row("change")
def change(bench):
    """how soon a change made inside shows; `stale` is not within 2 seconds"""
    yield Line("a change inside shows", bench.compare(work.see_change), under=0.01)


def whole_tree(bench, tree, title, sides=None):
    for name, function in [
        ("unpack", work.unpack),
        ("`ls -lR`, cold", work.list_cold),
        ("`grep -r`, cold", work.grep),
        ("`rm -r`", work.remove),
    ]:
        yield Line(f"{title}: {name}", bench.compare(function, tree, sides=sides))


@row("large-tree", "further")
def large_tree(bench):
    """100,000 small files, as in node_modules"""
    tree = bench.generate("large", files=100_000, size=300_000_000, directories=12_000)
    yield from whole_tree(bench, tree, "100,000 files")
    yield Line("100,000 files: `git status`, warm", bench.compare(work.git_status, tree, True))


@row("large-directory", "further")
def large_directory(bench):
    """one directory of 100,000 entries"""
    tree = bench.generate("flat", files=100_000, size=10_000_000, directories=1)
    yield from whole_tree(bench, tree, "100,000 in a directory")


@row("random", "further")
def read_randomly(bench):
    """4 KiB reads all over a large file"""
    yield Line("random 4 KiB read, cold", bench.compare(work.read_randomly, bench.payload))


@row("append", "further")
def append(bench):
    """lines appended to a log"""
    yield Line("append a line to an open log", bench.compare(work.append, False))
    yield Line("open a log, append a line, close", bench.compare(work.append, True))


@row("checkout", "further")
def checkout(bench):
    """git checkout from the host, changing a fifth of the files"""
    yield Line("`git checkout`", bench.compare(work.git_checkout, bench.tree))


@row("parallel", "further")
def parallel(bench):
    """the tree unpacked in eight workspaces of one mount at once, and in eight sshfs mounts"""
    tree = bench.tree

    def unpack_all(places):
        with ThreadPoolExecutor(len(places)) as pool:
            seconds, _ = timed(lambda: list(pool.map(unpack_one, places)))
        assert all(digest(store / "tree") == tree.digest for _, _, store in places)
        return seconds

    def unpack_one(place):
        side, directory, _ = place
        side.run('tar -C "$1" -xof "$2"', directory, tree.archive)

    def separate(sides):
        for side in sides:
            side.reset()
        return unpack_all([(side, side.dir, side.store) for side in sides])

    def one_mount(side):
        side.reset()
        workspaces = [side.sbx.mkdir(f"w{number}") for number in range(8)]
        seconds = unpack_all([(side, w.files, side.volume(w.container)) for w in workspaces])
        for workspace in workspaces:
            workspace.write("status", "destroy")
        return seconds

    with contextlib.ExitStack() as stack:
        copies = zip(*(stack.enter_context(bench.make_sides(sbxfs=False)) for _ in range(8)))
        contenders = [(sides[0].name, lambda sides=sides: separate(sides)) for sides in copies]
        ours = stack.enter_context(bench.sbxfs())
        contenders.append((ours.name, lambda: one_mount(ours)))
        yield Line("unpack in 8 workspaces at once", bench.medians(contenders))


@row("user", "further")
def user(bench):
    """mounted and used by someone who is not root"""
    with bench.make_sides(user=USER) as sides:
        yield from whole_tree(bench, bench.tree, "not root", sides)
        figures = bench.compare(work.git_status, bench.tree, sides=sides)
        yield Line("not root: `git status`, cold", figures)


@row("far", "further")
def far(bench):
    """an engine 20 ms away, with a tree of 200 files"""
    tree = bench.generate("small", files=200, size=2_300_000, directories=20)
    with bench.proxy(0.02) as (url, _), bench.make_sides(url=url) as sides:
        yield from whole_tree(bench, tree, "20 ms away", sides)
        for name, function, argument in [
            ("`git status`, cold", work.git_status, tree),
            ("write 32 MiB", work.write_large, bench.payload[: 32 << 20]),
            ("read 32 MiB, cold", work.read_large, bench.payload[: 32 << 20]),
        ]:
            yield Line(f"20 ms away: {name}", bench.compare(function, argument, sides=sides))
