"""The trees that the benchmark works on: seeded ones, and the user's own."""

import hashlib
import os
import random
import string
from functools import cached_property

from rig import run

LONG_AGO = 1_600_000_000
SUFFIXES = [".c", ".c", ".c", ".h", ".h", ".py", ".md", ".json", ".txt"]


def digest(root):
    """A hash of the names, contents and link targets under `root`, leaving out .git."""
    total = hashlib.sha256()
    for directory, directories, files in os.walk(root):
        directories[:] = sorted(set(directories) - {".git"})
        for name in directories + sorted(files):
            path = os.path.join(directory, name)
            total.update(os.fsencode(os.path.relpath(path, root)) + b"\0")
            if os.path.islink(path):
                total.update(os.fsencode(os.readlink(path)))
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    total.update(file.read())
    return total.hexdigest()


def generate(root, files, size, directories, seed):
    """Writes source-like text: most files small, a few large, in unevenly filled directories."""
    rng = random.Random(seed)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(900)]
    words += ["return"] * 20
    text = "\n".join(" ".join(rng.choices(words, k=rng.randint(0, 9))) for _ in range(150_000))

    places = [root]
    for number in range(1, directories):
        places.append(rng.choice(places[: 1 + number // 3]) / f"{rng.choice(words)}{number}")
    for place in places:
        place.mkdir()

    homes = rng.choices(places, [rng.lognormvariate(0, 1) for _ in places], k=files)
    weights = [min(rng.lognormvariate(0, 1.4), 250) for _ in homes]
    scale = size / (sum(weights) or 1)
    for number, (home, weight) in enumerate(zip(homes, weights)):
        length = round(weight * scale)
        start = rng.randrange(len(text) - length)
        path = home / f"{rng.choice(words)}_{number}{rng.choice(SUFFIXES)}"
        path.write_text(text[start:start + length])
        os.utime(path, (LONG_AGO, LONG_AGO))


class Tree:
    """A reference copy in `root`, and archives of it. Each unpacks to a directory `tree`."""

    def __init__(self, home):
        home.mkdir()
        self.home = home
        self.root = home / "tree"

    @classmethod
    def generated(cls, home, **shape):
        tree = cls(home)
        generate(tree.root, **shape)
        return tree

    @classmethod
    def copied(cls, home, source):
        tree = cls(home)
        tree.root.mkdir()
        run("tar", "-C", source, "--exclude=.git", "-cf", home / "source.tar", ".", timeout=None)
        run("tar", "-C", tree.root, "-xof", home / "source.tar", timeout=None)
        return tree

    @cached_property
    def digest(self):
        return digest(self.root)

    @cached_property
    def archive(self):
        run("tar", "-C", self.home, "-cf", self.home / "tree.tar", "tree", timeout=None)
        return self.home / "tree.tar"

    @cached_property
    def repository(self):
        """The tree as a packed git repository, whose branch `other` changes every fifth file."""
        work = self.home / "repository"
        work.mkdir()
        run("tar", "-C", work, "-xf", self.archive, timeout=None)
        script = """
            git init -q -b main && git add --force --all && git commit -qm first
            git switch -qc other
            git ls-files -z | sed -zn 1~5p | xargs -0 sh -c 'for f; do
                [ -L "$f" ] || echo changed >> "$f"; done' sh
            git commit -qam second && git switch -q main && git gc -q
            tar -C .. -cf ../../repository.tar tree
        """
        run("sh", "-ec", script, cwd=work / "tree", timeout=None)
        return self.home / "repository.tar"

    def describe(self):
        sizes = [path.lstat().st_size for path in self.root.rglob("*") if not path.is_dir()]
        return f"{len(sizes):,} files, {sum(sizes) / 1e6:.0f} MB"
