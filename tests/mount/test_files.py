"""workspace/ as a POSIX directory: names and attributes. The docker CLI says what is inside."""

import ctypes
import errno
import os
import stat
import subprocess

import pytest

from rig import BUSYBOX, raises_errno

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
AT_FDCWD = -100


def rename2(old, new, flags):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(AT_FDCWD, bytes(old), AT_FDCWD, bytes(new), flags) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def test_rename_moves_and_replaces(any_ws):
    root = any_ws.files
    (root / "a/b").mkdir(parents=True)
    (root / "empty").mkdir()
    (root / "new").write_text("new")
    (root / "a/b/old").write_text("old")
    inode = (root / "new").stat().st_ino

    os.rename(root / "new", root / "a/b/old")
    os.rename(root / "a", root / "empty")

    assert (root / "empty/b/old").stat().st_ino == inode
    assert any_ws.inside("find . | sort; cat empty/b/old").stdout.split() == [
        ".", "./empty", "./empty/b", "./empty/b/old", "new",
    ]


def test_rename_treats_links_as_names(any_ws):
    root = any_ws.files
    for name in "v1", "v2":
        (root / name).mkdir()
    os.symlink("v1", root / "current")
    os.symlink("v2", root / "next")
    os.rename(root / "next", root / "current")
    assert any_ws.inside("readlink current; ls v1 v2").stdout.split() == ["v2", "v1:", "v2:"]

    (root / "file").write_text("file")
    os.rename(root / "file", root / "current")
    os.symlink("loop", root / "loop")
    os.rename(root / "current", root / "loop")
    assert any_ws.inside("ls -A; cat loop; ls v2").stdout == "loop\nv1\nv2\nfile"


def test_rename_is_atomic_for_a_reader_inside(any_ws):
    root = any_ws.files
    (root / "f").write_text("0 end\n")
    script = 'echo; until [ -e stop ]; do read -r _ word <f && [ "$word" = end ] || exit 1; done'
    command = [*any_ws.engine.exec_command(any_ws.container), "sh", "-c", script]
    environment = any_ws.engine.environment()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as reader:
        try:
            reader.stdout.readline()
            for round in range(10):
                (root / "f.new").write_text(f"{round} end\n")
                os.rename(root / "f.new", root / "f")
        finally:
            (root / "stop").touch()
    assert reader.returncode == 0


def test_rename_flags(any_ws):
    a, b, c = (any_ws.files / name for name in "abc")
    a.write_text("a")
    b.write_text("b")
    with raises_errno(errno.EEXIST):
        rename2(a, b, RENAME_NOREPLACE)
    rename2(a, c, RENAME_NOREPLACE)

    if any_ws.transport == "agent":
        rename2(b, c, RENAME_EXCHANGE)
        expected = "ab"
    else:
        with raises_errno(errno.EINVAL):
            rename2(b, c, RENAME_EXCHANGE)
        expected = "ba"
    assert b.read_text() + c.read_text() == any_ws.inside("cat b c").stdout == expected


def test_hard_links_are_one_file(any_ws):
    first, second = any_ws.files / "first", any_ws.files / "dir/second"
    second.parent.mkdir()
    first.write_text("one")
    os.link(first, second)
    assert first.stat().st_ino == second.stat().st_ino
    assert first.stat().st_nlink == second.stat().st_nlink == 2

    second.write_text("another")
    assert first.read_text() == "another"
    first.unlink()
    assert second.stat().st_nlink == 1
    assert any_ws.inside("stat -c %h dir/second; cat dir/second").stdout == "1\nanother"


def test_symbolic_links_read_back_unchanged(any_ws):
    root = any_ws.files
    (root / "dir").mkdir()
    (root / "file").write_text("text")
    targets = ["../file", "missing", "-n", "a b'\"$x\\", "ends in newlines\n\n", "x/" * 1000 + "y"]
    for number, target in enumerate(targets):
        os.symlink(target, root / f"dir/{number}")

    assert [os.readlink(root / f"dir/{number}") for number in range(len(targets))] == targets
    assert (root / "dir/0").read_text() == "text"
    inside = any_ws.inside("for link in dir/*; do readlink $link; done").stdout
    assert inside == "".join(f"{target}\n" for target in targets)


def test_modes_are_exact(any_ws):
    root = any_ws.files
    old = os.umask(0o027)
    try:
        os.close(os.open(root / "a", os.O_CREAT | os.O_WRONLY, 0o777))
        os.mkdir(root / "b", 0o1777)
        os.umask(0)
        os.close(os.open(root / "c", os.O_CREAT | os.O_WRONLY, 0o666))
        os.mkfifo(root / "d", 0o622)
        os.mknod(root / "e", stat.S_IFREG | 0o400)
        os.mkdir(root / "f", 0o777)
    finally:
        os.umask(old)
    os.chmod(root / "f", 0o2775)
    os.mkdir(root / "f/inherits", 0o700)
    os.chmod(root / "f", 0o711)
    (root / "g").touch()
    os.chmod(root / "g", 0o4701)

    expected = {"a": 0o100750, "b": 0o41750, "c": 0o100666, "d": 0o10622, "e": 0o100400}
    expected |= {"f": 0o40711, "f/inherits": 0o42700, "g": 0o104701}
    assert {name: (root / name).stat().st_mode for name in expected} == expected
    inside = any_ws.inside('stat -c %f "$@"', *expected).stdout.split()
    assert [int(mode, 16) for mode in inside] == list(expected.values())


def test_owners(any_ws):
    file, link = any_ws.files / "file", any_ws.files / "link"
    file.touch()
    link.symlink_to("file")
    assert (file.stat().st_uid, file.stat().st_gid) == (os.getuid(), os.getgid())

    os.chown(file, 1234, -1)
    os.chown(file, -1, 5678)
    os.chown(link, 11, 22, follow_symlinks=False)
    assert (file.stat().st_uid, file.stat().st_gid) == (1234, 5678)
    assert any_ws.inside("stat -c %u:%g file link").stdout.split() == ["1234:5678", "11:22"]


@pytest.mark.parametrize("mtime", [1_500_000_000_123_456_789, -1_750_000_000], ids=["2017", "1969"])
def test_times_keep_their_nanoseconds(any_ws, mtime):
    file, link = any_ws.files / "file", any_ws.files / "link"
    file.touch()
    link.symlink_to("file")
    atime = 2**32 * 10**9 + 1
    os.utime(file, ns=(atime, mtime))
    os.utime(link, ns=(7 * 10**9, 7 * 10**9), follow_symlinks=False)

    if (any_ws.transport, any_ws.mount.image) == ("shell", BUSYBOX):
        atime, mtime = atime - atime % 10**9, mtime - mtime % 10**9  # its touch has no fractions
    assert (file.stat().st_atime_ns, file.stat().st_mtime_ns) == (atime, mtime)
    seconds, date, link_seconds, _ = any_ws.inside("stat -c '%Y\n%y' file link").stdout.splitlines()
    assert (int(seconds), int(date.split(".")[1][:9])) == divmod(mtime, 10**9)
    assert link_seconds == "7"

    os.utime(file)
    assert file.stat().st_mtime_ns == file.stat().st_ctime_ns > mtime


def test_attributes_match_the_container(any_ws):
    any_ws.exec("mkdir dir; seq 5000 >file; ln -s file link; mkfifo fifo")
    names = ["dir", "file", "link", "fifo", "."]
    inside = any_ws.inside("""stat -c '%f %h %s %b %Y %y' "$@" """, *names).stdout.splitlines()
    for name, line in zip(names, inside, strict=True):
        status = os.lstat(any_ws.files / name)
        seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
        fields = f"{status.st_mode:x} {status.st_nlink} {status.st_size} {status.st_blocks}"
        assert line.startswith(f"{fields} {seconds} ") and f".{nanoseconds:09} " in line


def test_inode_numbers_are_stable_and_distinct(any_ws):
    root = any_ws.files
    any_ws.exec("mkdir d; touch a b d/c")
    inodes = {name: (root / name).stat().st_ino for name in ("a", "b", "d", "d/c")}
    assert len(set(inodes.values())) == len(inodes)
    assert {entry.name: entry.inode() for entry in os.scandir(root)}.items() <= inodes.items()

    any_ws.exec("mv d e; mv a e/a; echo more >>b")
    moved = {"a": "e/a", "b": "b", "d": "e", "d/c": "e/c"}
    assert {old: (root / new).stat().st_ino for old, new in moved.items()} == inodes


def test_any_bytes_in_names(any_ws):
    root = bytes(any_ws.files)
    every_byte = bytes(byte for byte in range(1, 256) if byte != ord("/"))
    names = [every_byte, every_byte[::-1], b"n" * 255, b"-rf", b"-", b"*", b".[!.]*", b"..?", b" "]
    names += [b"\n", b"a\n", b"$(touch run)", b"'; touch run; '", b"\\", b"%s%n", b"\x81\x88\xff"]
    names += [b": No such file or directory"]
    for name in names:
        os.mkdir(os.path.join(root, name))
        with open(os.path.join(root, name, name), "wb") as file:
            file.write(name)

    assert sorted(os.listdir(root)) == sorted(names)
    found = any_ws.inside("find . -type f -print0 -exec cat {} ';' -print0", text=False).stdout
    paths = [b"./%s/%s" % (name, name) for name in names]
    expected = paths + [name + path for name, path in zip(names, paths)]
    assert sorted(found.split(b"\0")[:-1]) == sorted(expected)

    with raises_errno(errno.ENOTEMPTY):
        os.rmdir(os.path.join(root, names[-1]))
    os.rename(os.path.join(root, every_byte, every_byte), os.path.join(root, b"\n", b"-n"))
    assert sorted(os.listdir(os.path.join(root, b"\n"))) == [b"\n", b"-n"]


def test_paths_deeper_than_path_max(any_ws):
    name, depth = "d" * 250, 18
    here = os.open(any_ws.files, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir(name, dir_fd=here)
        parent, here = here, os.open(name, os.O_RDONLY, dir_fd=here)
        os.close(parent)
    try:
        with open(os.open("a", os.O_CREAT | os.O_WRONLY, dir_fd=here), "w") as file:
            file.write("deep")
        os.rename("a", "b", src_dir_fd=here, dst_dir_fd=here)
        assert os.listdir(here) == ["b"]
    finally:
        os.close(here)
    descend = f"for _ in $(seq {depth}); do cd -P {name}; done; cat b"
    assert any_ws.inside(descend).stdout == "deep"
    any_ws.exec(f"cd {name}/{name}/{name}; mv {name} /workspace/rest; cd /workspace; rm -r *")


def test_a_large_directory_is_listed_whole(any_ws):
    stem = "n" * 200
    any_ws.exec(f"mkdir big; cd big; for i in $(seq 2500); do : >{stem}$i; done")
    assert sorted(os.listdir(any_ws.files / "big")) == sorted(f"{stem}{i + 1}" for i in range(2500))
    any_ws.exec("rm -r big")


def test_errno_values(any_ws):
    root = any_ws.files
    any_ws.exec("mkdir -p full/x empty; touch file; ln -s loop loop")
    cases = [
        (errno.ENOENT, os.stat, "missing"),
        (errno.ENOENT, os.mkdir, "missing/dir"),
        (errno.EEXIST, os.mkdir, "file"),
        (errno.EEXIST, os.link, "file", "loop"),
        (errno.ENOTDIR, os.stat, "file/x"),
        (errno.ENOTDIR, os.rmdir, "file"),
        (errno.ENOTEMPTY, os.rmdir, "full"),
        (errno.ENOTEMPTY, os.rename, "empty", "full"),
        (errno.EISDIR, os.unlink, "empty"),
        (errno.EISDIR, os.rename, "file", "empty"),
        (errno.EINVAL, os.rename, "full", "full/x/y"),
        (errno.EINVAL, os.readlink, "file"),
        (errno.ELOOP, os.stat, "loop"),
        (errno.ENAMETOOLONG, os.mkdir, "n" * 256),
        (errno.EPERM, os.link, "empty", "other"),
        (errno.EPERM, lambda path: os.mknod(path, stat.S_IFCHR, os.makedev(1, 3)), "null"),
    ]
    for number, function, *names in cases:
        with raises_errno(number):
            function(*(root / name for name in names))
    assert sorted(os.listdir(root)) == ["empty", "file", "full", "loop"]


def test_the_containers_permissions_apply(shared, transport, image):
    demo = shared(f"transport={transport}", "run_as=1000:1000", "read_only_root", image=image)
    root = demo.files
    demo.inside("mkdir -m 555 sealed; mkdir -m 0 shut; touch secret; chmod 0 secret")
    try:
        for action, name in (os.mkdir, "sealed/a"), (open, "secret"), (os.stat, "shut/a"):
            with raises_errno(errno.EACCES):
                action(root / name)
        with raises_errno(errno.EPERM):
            os.chown(root / "secret", 1234, -1)
    finally:
        demo.inside("chmod 700 sealed shut")

    # As git writes its objects: the descriptor may do what the mode does not allow.
    descriptor = os.open(root / "object", os.O_CREAT | os.O_RDWR, 0o444)
    try:
        os.write(descriptor, b"first second")
        os.fchmod(descriptor, 0)
        os.pwrite(descriptor, b"F", 6)
        os.ftruncate(descriptor, 8)
        os.fsync(descriptor)
        assert os.pread(descriptor, 100, 0) == b"first Fe"
    finally:
        os.close(descriptor)
    assert demo.inside("stat -c '%u %a %s' object").stdout == "1000 0 8\n"


def test_statfs_describes_the_volume(any_ws):
    space = os.statvfs(any_ws.files)
    inside = any_ws.inside("stat -f -c '%S %b %c' .").stdout.split()
    assert [space.f_frsize, space.f_blocks, space.f_files] == [int(word) for word in inside]
    assert 0 < space.f_bavail <= space.f_bfree <= space.f_blocks
    assert space.f_namemax == 255


def test_what_a_command_changed_is_visible_when_its_write_returns(any_ws):
    root = any_ws.files
    (root / "dir").mkdir()
    for name in "same", "grows", "goes", "turns", "dir/inner":
        (root / name).write_text("old")
        assert (root / name).read_text() == "old"
    assert not (root / "comes").exists()
    assert os.listdir(root / "dir") == ["inner"]

    any_ws.exec(
        "touch -r same .t; printf new 1<>same; touch -r .t same; printf er >>grows;"
        "chmod 600 grows; rm .t goes turns; mkdir turns; printf hi >comes; mv dir moved; mkdir dir"
    )
    assert sorted(os.listdir(root)) == ["comes", "dir", "grows", "moved", "same", "turns"]
    texts = [(root / name).read_text() for name in ("same", "grows", "comes", "moved/inner")]
    assert texts == ["new", "older", "hi", "old"]
    assert (root / "grows").stat().st_mode == 0o100600
    assert (root / "turns").is_dir() and not (root / "goes").exists()
    assert os.listdir(root / "dir") == []
