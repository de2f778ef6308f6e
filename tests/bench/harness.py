"""What the rows share: their registry, the engine, the trees and the way of measuring."""

import contextlib
import random
import statistics
import sys
import time
from functools import cached_property
from pathlib import Path

from rig import Cluster, Mount

from .sides import SSHFS_TUNED, Local, Sbxfs, Sshfs
from .trees import Tree

MIB = 1 << 20
ROWS = {}  # name: (group, function)


def row(name, group="main"):
    """Registers a function that takes the Bench and yields Lines. Its docstring is its help."""

    def register(function):
        ROWS[name] = (group, function)
        return function

    return register


def timed(function, *arguments):
    """Returns the seconds that the call took, and its result."""
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def each(count, function):
    """The mean time of `function(0)` to `function(count - 1)`."""
    return timed(lambda: [function(number) for number in range(count)])[0] / count


class Bench(contextlib.ExitStack):
    def __init__(self, engine, arguments):
        super().__init__()
        self.engine = engine
        self.arguments = arguments
        self.scratch = engine.dir.parent
        self.failed = False

    @cached_property
    def tree(self):
        if self.arguments.tree:
            return Tree.copied(self.scratch / "project", self.arguments.tree)
        return self.generate("project", files=3171, size=36_000_000, directories=320)

    @cached_property
    def cluster(self):
        return self.enter_context(Cluster(self.scratch))

    def generate(self, name, **shape):
        return Tree.generated(self.scratch / name, seed=self.arguments.seed, **shape)

    @cached_property
    def payload(self):
        """256 MiB that do not compress."""
        rng = random.Random(self.arguments.seed)
        return b"".join(rng.randbytes(MIB) for _ in range(256))

    def sbxfs(self, *options, **where):
        return Sbxfs(self.engine, [*self.arguments.options, *options], **where)

    def mount(self, *options, **settings):
        return Mount(self.engine, *self.arguments.options, *options, **settings)

    @contextlib.contextmanager
    def make_sides(self, sbxfs=True, **where):
        sides = [Local(self.engine, **where)]
        if sbxfs:
            sides.append(self.sbxfs(**where))
        if not self.arguments.no_sshfs:
            sides += [Sshfs(self.engine, options, **where) for options in ([], SSHFS_TUNED)]
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(side) for side in sides]

    @cached_property
    def sides(self):
        return self.enter_context(self.make_sides())

    @contextlib.contextmanager
    def proxy(self, delay):
        """Yields a tcp:// address of the engine, `delay` seconds away, and a request counter."""
        port = self.engine.free_port()
        requests = self.scratch / f"requests-{port}"
        script = Path(__file__).with_name("proxy.py")
        command = [sys.executable, script, port, self.engine.socket, delay, requests]
        with self.engine.serve(*command, port=port):
            yield f"tcp://127.0.0.1:{port}", lambda: requests.stat().st_size

    def medians(self, contenders):
        """Runs (column, function) pairs in turns, so that a busy moment hurts all alike.

        Returns each column's median, and the best one where a column has several contenders.
        """
        samples = {contender: [] for contender in contenders}
        for _ in range(self.arguments.repeat):
            for column, function in list(samples):
                try:
                    samples[column, function].append(function())
                except (AssertionError, OSError) as error:
                    print(f"{column} failed: {error!r:.600}", file=sys.stderr)
                    self.failed |= column != "sshfs"
                    del samples[column, function]
        figures = {column: [] for column, _ in contenders}
        for (column, _), values in samples.items():
            figures[column].append(statistics.median(values))
        return {column: min(values, default=None) for column, values in figures.items()}

    def compare(self, work, *arguments, sides=None):
        """The medians of `work(side, *arguments)` on each side."""
        return self.medians(
            [(side.name, lambda side=side: work(side, *arguments)) for side in sides or self.sides]
        )
