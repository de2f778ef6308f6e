"""Real programs at work in workspace/, and random trees compared with the container."""

import io
import os
import random
import shutil
import stat

import pytest

from rig import run

GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]


def describe(root):
    """Every entry beneath `root`: its mode, and its content or target."""
    found = {}
    for directory, subdirectories, files in os.walk(root):
        for path in (os.path.join(directory, name) for name in subdirectories + files):
            mode = os.lstat(path).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = (mode, content)
    return found


def fetch(workspace, destination):
    """Copies /workspace out by the container's own tar."""
    archive = workspace.inside("tar -c .", text=False).stdout
    destination.mkdir()
    run("tar", "-xp", "-C", destination, input=archive, text=False)
    return destination


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    (root / "src/empty").mkdir(parents=True)
    (root / "src/main.c").write_text("int main(void) { return 0; }\n")
    (root / "big").write_bytes(random.Random(0).randbytes(700000))
    (root / "run me.sh").write_text("#!/bin/sh\n")
    (root / "run me.sh").chmod(0o755)
    (root / "read-only").write_text("fixed")
    (root / "read-only").chmod(0o444)
    (root / "src/link").symlink_to("../big")
    os.link(root / "big", root / "src/twin")
    for path in root.rglob("*"):
        os.utime(path, (1_600_000_000, 1_600_000_000), follow_symlinks=False)
    return root


@pytest.mark.parametrize(
    "copy",
    ['cp -a "$1/." "$2"', 'tar -cC "$1" . | tar -xpC "$2"', 'rsync -aH "$1/" "$2"'],
    ids=["cp", "tar", "rsync"],
)
def test_copying_a_tree_in_and_out(any_ws, project, tmp_path, copy):
    assert run("sh", "-c", copy, "sh", project, any_ws.files).stderr == ""
    (tmp_path / "out").mkdir()
    assert run("sh", "-c", copy, "sh", any_ws.files, tmp_path / "out").stderr == ""

    for tree in fetch(any_ws, tmp_path / "inside"), tmp_path / "out":
        assert describe(tree) == describe(project)
        assert (tree / "big").samefile(tree / "src/twin")
        assert (tree / "src/main.c").stat().st_mtime == 1_600_000_000


def test_git_works_from_both_sides(transport_ws, project, tmp_path):
    root = transport_ws.files
    settings = tmp_path / "gitconfig"
    settings.write_text(f"[safe]\ndirectory = {root}\n")

    def git(*arguments):
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": str(settings)}
        return run(*GIT, "-C", root, *arguments, env=environment).stdout

    shutil.copytree(project / "src", root / "src", symlinks=True)
    git("init", "--template=", "--initial-branch=main")
    git("add", ".")
    git("commit", "--message=outside")

    transport_ws.exec(f"echo // >>src/main.c; {' '.join(GIT)} commit -am inside; echo x >new")
    assert git("status", "--porcelain") == "?? new\n"
    assert git("log", "--format=%s") == "inside\noutside\n"
    git("checkout", "HEAD~")
    inside = transport_ws.inside("git fsck --strict && git diff --exit-code && cat src/main.c")
    assert inside.stdout == (project / "src/main.c").read_text()


@pytest.mark.parametrize("in_place", ["yes", "no"])
def test_vim_saves(any_ws, in_place):
    path = any_ws.files / "notes"
    path.write_text("old text\n")
    path.chmod(0o640)
    settings = f"set writebackup backupskip= backupcopy={in_place} fsync"
    run("vim", "-Nes", "-u", "NONE", "-i", "NONE", "-c", settings, "-c", "s/old/new/|wq", path)
    assert any_ws.inside("ls -A; stat -c %a notes; cat notes").stdout == "notes\n640\nnew text\n"


def random_step(chance, model):
    """A change, as a function of the root. Many fail, and must then fail alike everywhere."""
    paths = sorted(describe(model).items())
    directories = ["."] + [path for path, (mode, _) in paths if stat.S_ISDIR(mode)]
    fresh = os.path.join(chance.choice(directories), chance.choice(["a", "b c", "-d", "é\n", ".e"]))
    old = chance.choice([path for path, (mode, _) in paths if not stat.S_ISLNK(mode)] or [fresh])
    data = chance.randbytes(chance.choice([0, 10, 5000, 150000]))
    number = chance.randrange(0o1000)

    def write(path, flags):
        with io.FileIO(os.open(path, flags | os.O_WRONLY | os.O_NOFOLLOW, 0o644), "w") as file:
            file.write(data)

    return chance.choice(
        [
            lambda root: os.mkdir(root / fresh),
            lambda root: os.mkdir(root / fresh),
            lambda root: write(root / fresh, os.O_CREAT | os.O_TRUNC),
            lambda root: write(root / fresh, os.O_CREAT | os.O_EXCL),
            lambda root: write(root / old, os.O_APPEND),
            lambda root: write(root / old, 0),
            lambda root: os.truncate(root / old, number),
            lambda root: os.chmod(root / old, number),
            lambda root: os.rename(root / old, root / fresh),
            lambda root: os.rename(root / old, root / fresh),
            lambda root: os.link(root / old, root / fresh),
            lambda root: os.symlink("a", root / fresh),
            lambda root: os.unlink(root / fresh),
            lambda root: os.rmdir(root / old),
        ]
    )


def outcome(step, root):
    try:
        step(root)
    except OSError as error:
        return os.strerror(error.errno)
    return "done"


def test_random_changes_match_a_local_directory(any_ws, tmp_path):
    seed = os.environ.get("SBXFS_SEED", "") + any_ws.transport + any_ws.mount.image
    chance, model = random.Random(seed), tmp_path / "model"
    model.mkdir()
    for count in range(600 if any_ws.transport == "agent" else 80):
        step = random_step(chance, model)
        assert outcome(step, any_ws.files) == outcome(step, model), f"step {count}"

    assert describe(any_ws.files) == describe(model)
    assert describe(fetch(any_ws, tmp_path / "inside")) == describe(model)
