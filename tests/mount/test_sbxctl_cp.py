"""sbxctl cp."""

import io
import itertools
import os
import random
import shutil
import signal
import stat
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from rig import BUSYBOX, DEBIAN, SBXCTL, USER, as_user, run, wait_for

LONG_AGO = 1_600_000_000
NAMES = ["-v", "--", "a b", "two\nlines", "back\\nslash", "*", "\udcff", ".hidden", "é", "n" * 200]


def cp(*words, **options):
    return run(SBXCTL, "cp", *words, **options)


def refusal(*words, **options):
    result = cp(*words, check=False, **options)
    assert result.returncode == 1, result.stderr
    return result.stderr


def describe(root, image=DEBIAN):
    """What a copy must keep. busybox's tar is careless of directories."""

    def facts(path):
        status = path.lstat()
        if path.is_symlink():
            return os.readlink(path)
        if path.is_dir() and image == BUSYBOX:
            return status.st_mode | stat.S_IWUSR
        content = (path.read_bytes(), status.st_nlink) if path.is_file() else None
        return status.st_mode, int(status.st_mtime), content

    return {str(path.relative_to(root)): facts(path) for path in root.rglob("*")}


def plant(root, seed):
    rng = random.Random(seed)
    places = [root]
    root.mkdir()
    for number, name in enumerate(NAMES):
        places.append(rng.choice(places) / f"{name}{number}")
        places[-1].mkdir()
        for place in root, rng.choice(places):
            (place / name).write_bytes(rng.randbytes(rng.choice([0, 1, 5000, 600_000])))
            (place / name).chmod(rng.choice([0o644, 0o755, 0o400]))
    (root / "hard").hardlink_to(root / "a b")
    (places[1] / "link").symlink_to("../a b")
    places[1].chmod(0o555)
    for path in root.rglob("*"):
        os.utime(path, (LONG_AGO, LONG_AGO), follow_symlinks=False)
    return root


def test_a_tree_goes_in_and_out_whole(any_ws, tmp_path):
    source = plant(tmp_path / "source", seed=1)
    image = any_ws.mount.image
    assert not (any_ws.files / "source").exists()
    cp(source, any_ws.files)
    assert describe(any_ws.files / "source", image) == describe(source, image)
    assert any_ws.exec("find source ! -user root") == ""
    cp("-r", "shared:/workspace/source", tmp_path / "back", cwd=any_ws.mount.path)
    assert describe(tmp_path / "back", image) == describe(source, image)


def test_it_puts_things_where_cp_does(ws, tmp_path):
    def furnish(root):
        for name in "a/sub/new", "a/both", "b/one", "file", "to/a/both", "to/a/kept":
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{root.name} {name}")
        (root / "empty").mkdir()
        (root / "link").symlink_to("a")

    def names_and_texts(root):
        return {p.relative_to(root): p.is_file() and p.read_text() for p in root.rglob("*")}

    lines = ["a to", "a/ new", "a/. to", "a/sub/.. to/", "a b file to", "file to/a/both"]
    lines += ["file other", "empty to", "link to", "link/ followed"]
    host, inside, model = tmp_path / "host", ws.files / "inside", tmp_path / "model"
    for root in host, inside:
        furnish(root)
    for source, destination in (host, inside), (inside, host), (inside, ws.files / "second"):
        destination.joinpath("to/a").mkdir(parents=True, exist_ok=True)
        run("cp", "-a", destination, model)
        for *sources, place in map(str.split, lines):
            sources = [f"{source}/{name}" for name in sources]
            run("cp", "-r", *sources, f"{model}/{place}")
            cp(*sources, f"{destination}/{place}")
        assert names_and_texts(destination) == names_and_texts(model)
        shutil.rmtree(model)
        for root in host, inside:
            shutil.rmtree(root)
            furnish(root)


def test_links_lead_nowhere_out_of_the_copy_and_are_turned_back(shared, ws, tmp_path):
    links = {"near": "../f", "up": "../../../f", "etc": "/etc/passwd", "ours": "/workspace/t/f"}
    script = "mkdir -p t/d; echo text >t/f; " + "; ".join(
        f"ln -s {target} t/d/{name}" for name, target in {**links, "beside": "../../f"}.items()
    )
    (tmp_path / "f").write_text("the host's")
    ws.exec(script)
    cp(ws.files / "t", tmp_path)
    reached = {p.name: p.read_text() for p in (tmp_path / "t/d").iterdir() if p.exists()}
    assert reached == {"near": "text\n", "ours": "text\n"}

    ws.exec("ln -s private down")
    (tmp_path / "singly/private").mkdir(parents=True)
    cp(*(ws.files / "t/d").iterdir(), ws.files / "down", tmp_path / "singly")
    assert {p.name for p in (tmp_path / "singly").iterdir() if p.exists()} == {"ours", "private"}
    cp(tmp_path / "singly/down", ws.files / "back")
    assert ws.exec("readlink back") == "private\n"

    cp(tmp_path / "t", ws.files / "again")
    assert ws.exec("cd again/d; ls -l | cut -d'>' -f2") == ws.exec("cd t/d; ls -l | cut -d'>' -f2")

    trusted = shared("trust")
    trusted.exec(script)
    cp(trusted.files / "t", tmp_path / "trusted")
    assert {name: os.readlink(tmp_path / "trusted/d" / name) for name in links} == links


@pytest.fixture
def forger(shared):
    """Has the workspace's tar run a script, with archive.tar made of the given members."""
    workspace = shared()

    def forge(members, script="cat /workspace/archive.tar"):
        with tarfile.open(workspace.files / "archive.tar", "w") as archive:
            for name, details in members.items():
                member = tarfile.TarInfo(name)
                for key, value in details.items():
                    setattr(member, key, value)
                archive.addfile(member, io.BytesIO(b"x" * member.size))
        (workspace.files / "tar").write_text(f"#!/bin/sh\n{script}\n")
        (workspace.files / "tar").chmod(0o755)
        workspace.write("env", "PATH=/workspace:/usr/bin:/bin")
        return f"{workspace.files}/."

    yield forge
    workspace.write("env", "unset PATH")


def test_an_archive_reaches_nothing_beyond_the_destination(forger, tmp_path):
    out, private = tmp_path / "out", tmp_path / "private"
    for directory in out, private:
        directory.mkdir()
    (private / "key").write_text("secret")
    (out / "door").symlink_to(private)
    (out / "key").symlink_to(private / "key")
    os.mknod(out / "null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    before = describe(private)

    for members in [
        {"../../../private/key": {"size": 1}},
        {str(private / "key"): {"size": 1}},
        {"s": {"type": tarfile.SYMTYPE, "linkname": str(private)}, "s/key": {"size": 1}},
        {"h": {"type": tarfile.LNKTYPE, "linkname": str(private / "key")}},
        {"door/key": {"size": 1}, "key": {"size": 1}, "null": {"size": 1}},
        {".": {"type": tarfile.DIRTYPE, "mode": 0o777}},
        {"disk": {"type": tarfile.BLKTYPE, "devmajor": 7}},
        {"suid": {"mode": 0o6755, "uid": 7}, "d": {"type": tarfile.DIRTYPE, "mode": 0o777}},
    ]:
        cp(forger(members), out, check=False)
        assert describe(private) == before, members
    assert sorted(os.listdir(out)) == sorted(["d", "door", "key", "null", "suid", private.parts[1]])
    assert (out / "key").is_symlink() and (out / "null").is_char_device()
    cp(forger({".": {"type": tarfile.DIRTYPE, "mode": 0o777}}), out / "new")
    nested = {"d/disk": {"type": tarfile.BLKTYPE}, "d/file": {"size": 1}}
    nested["d/up"] = {"type": tarfile.SYMTYPE, "linkname": "../../../private"}
    assert "d/disk" in refusal(forger(nested), out / "nested")
    assert [path.name for path in (out / "nested/d").iterdir() if path.exists()] == ["file"]
    for path in out, out / "new", out / "suid", out / "d":
        assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_uid) == (0o755, 0)


def test_a_cut_stream_or_a_signal_replaces_nothing(forger, tmp_path):
    (tmp_path / "file").write_text("whole")
    members = {"first": {"size": 1}, "file": {"size": 100_000}}
    half = "head -c 50000 /workspace/archive.tar"
    for script in half, "cat /workspace/archive.tar; exit 1":
        for destination in tmp_path, tmp_path / "new":
            assert "is as it was" in refusal(forger(members, script), destination)
            assert os.listdir(tmp_path) == ["file"]

    stalling = forger(members, f"{half}; sleep 60")
    with subprocess.Popen([SBXCTL, "cp", stalling, tmp_path]) as process:
        wait_for(lambda: list(tmp_path.glob(".sbxctl-*/copy/file")))
        process.terminate()
        assert process.wait(10) == -signal.SIGTERM
    assert os.listdir(tmp_path) == ["file"]
    assert (tmp_path / "file").read_text() == "whole"

    inside = Path(forger({}, "exit 127"))
    assert "has no tar" in refusal(inside, tmp_path)
    assert "has no tar" in refusal(tmp_path, inside / "new")
    assert not (inside / "new").exists()


def test_a_full_disk_leaves_the_old_file(ws, tmp_path):
    ws.exec("mkdir d; head -c 1000000 /dev/zero >d/file")
    run("mount", "-t", "tmpfs", "-o", "size=256k", "small", tmp_path)
    try:
        (tmp_path / "file").write_text("whole")
        for source in "d/file", "d/.":
            assert "is as it was" in refusal(f"{ws.files}/{source}", tmp_path)
            assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"file": "whole"}
    finally:
        run("umount", tmp_path)


@pytest.mark.parametrize("way", ["in", "out"])
def test_only_a_files_own_kind_replaces_it(image_ws, tmp_path, way):
    makers = {
        "file": lambda path, text: path.write_text(text),
        "link": lambda path, text: path.symlink_to(text),
        "dir": lambda path, text: (path.mkdir(), (path / text).touch(), path.chmod(modes[text])),
    }
    modes = {"old": 0o700, "new": 0o555}
    host = tmp_path / "back\\tslash"
    source, destination = (host, image_ws.files) if way == "in" else (image_ws.files, host)
    host.mkdir()
    (destination / "old").mkdir()
    for theirs, ours in itertools.product(makers, repeat=2):
        makers[theirs](destination / f"{theirs}-{ours}", "old")
        makers[ours](source / f"{theirs}-{ours}", "new")
    before = describe(destination, BUSYBOX)

    assert refusal(f"{source}/.", destination).count("another kind of file") == 6
    after = describe(destination, BUSYBOX)
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    assert changed == {"file-file", "link-link", "dir-dir/new"}


def test_modes_going_in_ignore_the_umask(ws, tmp_path):
    (tmp_path / "dir").mkdir()
    (tmp_path / "file").touch()
    run("chmod", "775", "dir", "file", cwd=tmp_path)
    cp("dir", "file", ws.files, cwd=tmp_path, umask=0o077)
    assert ws.exec("stat -c %a dir file").split() == ["775", "775"]


def test_refusals_name_their_cause_and_run_nothing(ws, tmp_path):
    (tmp_path / "exec").write_text("touch ran\n")
    (tmp_path / "dir").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (ws.files / "dir").touch()
    for words, cause in [
        (["exec", ws.path], "not among a workspace's files"),
        (["exec", ws / "exec"], "not among a workspace's files"),
        ([".", ws.mount.path], "not among a workspace's files"),
        ([ws.path, "."], "not among a workspace's files"),
        (["exec", "copy"], "is in a workspace"),
        (["shared:dir", "pipe"], "not a regular file"),
        (["exec", "shared:new/"], "no directory"),
        (["exec", "absent:"], 'no workspace "absent"'),
        (["exec", "shared:/etc"], "not beneath /workspace"),
        (["exec", "shared:no/such"], "No such file"),
        (["exec", "exec", "shared:new"], "not a directory"),
        (["dir", "shared:"], "in the way"),
        (["shared:", "shared:new"], "into itself"),
        ([ws.mount.path.parent, "shared:"], "into itself"),
        (["", "shared:"], "empty"),
    ]:
        assert cause in refusal("-m", ws.mount.path, *words, cwd=tmp_path), words
    assert os.listdir(ws.files) == ["dir"]
    assert "absent" in refusal("absent", "exec", ws.files, cwd=tmp_path)
    (tmp_path / "dir/exec").write_text("second")
    assert "just been copied" in refusal("exec", "dir/exec", ws.files, cwd=tmp_path)
    assert ws.exec("ls; cat exec") == "dir\nexec\ntouch ran\n"


def test_a_read_only_mount_gives_files_and_a_cure(mount, tmp_path):
    sbx = mount(image=BUSYBOX)
    sbx.mkdir().exec("mkdir dir; echo text >file")
    sbx.remount("ro")
    files = sbx.workspace("demo").files
    assert "use cp -r" in refusal(files / "dir", files / "file", tmp_path)
    assert os.listdir(tmp_path) == ["file"]


def test_neither_side_needs_root(mount, scratch):
    home = Path(tempfile.mkdtemp(dir=scratch))
    source = plant(home / "source", seed=2)
    shutil.copy(SBXCTL, home)
    run("chown", "-Rh", USER, home)
    sbx = mount("allow_other", f"uid={home.stat().st_uid}", "run_as=1000:1000", image=BUSYBOX)
    demo = sbx.mkdir()
    for words in (f"{source}/.", demo.files), (demo.files, home / "back"):
        run(*as_user(USER), home / "sbxctl", "cp", *words)
    assert describe(home / "back", BUSYBOX) == describe(source, BUSYBOX)

    (source / "closed").mkdir(mode=0o700)
    result = run(*as_user(USER), home / "sbxctl", "cp", source, demo.files, check=False)
    assert result.returncode == 1 and "closed: Permission denied" in result.stderr
    assert (demo.files / "source/hard").exists()
