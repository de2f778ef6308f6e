"""What is particular to transport=shell. The file and command tests cover the rest."""

import errno
import fcntl
import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from rig import BUSYBOX, DEBIAN, raises_errno, wait_for

PROCESSES = """for dir in /proc/[0-9]*; do
    [ "$dir" != /proc/$$ ] && name=$(cat $dir/comm) || continue
    tr '\\0' '\\n' <$dir/environ | grep -qx SBXFS_OWN=1 && echo "own $name" || echo "other $name"
done 2>/dev/null"""


@pytest.fixture
def demo(shared):
    return shared("transport=shell")


def processes(workspace):
    return sorted(workspace.inside(PROCESSES).stdout.splitlines())


def exercise(workspace):
    data = random.Random(0).randbytes(600000) + b"\x10"
    name = bytes(byte for byte in range(1, 256) if byte != ord("/"))
    (workspace.files / "dir").mkdir()
    path = workspace.files / "dir" / os.fsdecode(name)
    path.write_bytes(data)
    assert path.read_bytes() == data
    with raises_errno(errno.ENOTEMPTY):
        path.parent.rmdir()
    assert workspace.exec("cat dir/* | wc -c") == f"{len(data)}\n"
    assert workspace.info()["transport"] == "shell"


def test_nothing_is_injected(demo):
    demo.inside("find /tmp -mindepth 1 -delete")  # what earlier tests left
    (demo.files / "file").write_text("text")
    with open(demo.files / "file"):
        assert demo.exec("cat file") == "text"
        programs = demo.inside("readlink /proc/[0-9]*/exe", check=False).stdout.split()
    assert programs and all(path.startswith(("/usr/", "/bin/", "/sbin/")) for path in programs)
    assert demo.inside("find /tmp /dev/shm -type f").stdout == ""


def test_a_large_file_is_read_in_large_steps_and_never_stale(demo):
    mib = 1 << 20
    demo.inside("truncate -s 4M large")
    with open(demo.files / "large", "rb", buffering=0) as file:
        assert os.fstat(file.fileno()).st_blksize == mib
        assert file.read(mib) == bytes(mib)
        demo.inside("printf new | dd of=large bs=1M seek=1 conv=notrunc")
        assert file.read(mib) == b"new" + bytes(mib - 3)


def test_commands_get_the_images_environment(mount, engine):
    image = engine.derive_image("localhost/locale", ":", changes=["ENV LC_ALL=C.UTF-8"])
    variables = mount("transport=shell", image=image).mkdir().exec("env").splitlines()
    assert "LC_ALL=C.UTF-8" in variables
    assert not [line for line in variables if line.startswith(("SBXFS_", "TZ="))]


def test_helpers_are_marked_and_leave_with_the_mount(mount, image):
    sbx = mount("transport=shell", image=image)
    demo = sbx.mkdir()
    container = demo.container
    file, shell = os.open(demo.files / "file", os.O_CREAT), os.open(demo / "exec", os.O_WRONLY)
    os.write(shell, b"sleep 1001 >/dev/null 2>&1 &\n")
    assert {"own sh", "own cat"} <= set(processes(demo))
    sbx.kill()
    for descriptor in file, shell:
        with suppress(OSError):
            os.close(descriptor)

    def commands():
        return sbx.engine.docker("top", container, "-o", "pid,args").stdout

    wait_for(lambda: "sh -s" not in commands() and "supervise" not in commands(), "helpers to end")
    assert "sleep 1001" in commands()


def test_a_long_command_holds_up_no_file_operation(demo):
    with ThreadPoolExecutor(1) as pool:
        command = pool.submit(demo.exec, "touch started; until [ -s go ]; do sleep 0.05; done")
        wait_for((demo.files / "started").exists, "the command to start")
        (demo.files / "go").write_text("go")
        command.result()


def test_flock_excludes_across_the_boundary(demo):
    def free_inside(kind):
        return demo.inside(f"flock -n {kind} lock true", check=False).returncode == 0

    with open(demo.files / "lock", "w") as first, open(demo.files / "lock") as second:
        fcntl.flock(first, fcntl.LOCK_SH)
        assert free_inside("-s") and not free_inside("-x")
        with raises_errno(errno.EAGAIN):
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(fcntl.flock, second, fcntl.LOCK_EX)
            fcntl.flock(first, fcntl.LOCK_UN)
            waiting.result()
        assert not free_inside("-s")
    wait_for(lambda: free_inside("-x"), "close to release the lock")


def test_what_it_cannot_do_fails_plainly(demo):
    with open(demo.files / "file", "w") as file, raises_errno(errno.ENOLCK):
        fcntl.lockf(file, fcntl.LOCK_EX)
    with socket.socket(socket.AF_UNIX) as server, raises_errno(errno.EPERM):
        server.bind(str(demo.files / "socket"))


def test_open_files_are_limited(shared):
    demo = shared("transport=shell", image=BUSYBOX)
    (demo.files / "file").write_text("text")
    with ExitStack() as stack, raises_errno(errno.ENFILE):
        for count in range(300):
            stack.callback(os.close, os.open(demo.files / "file", os.O_RDWR))
    assert count > 250
    assert demo.exec("cat file") == "text"


def test_a_killed_holder_fails_its_file_only(demo):
    with open(demo.files / "a", "wb", buffering=0) as file:
        demo.inside("cd /proc; for p in *; do [ ! $p/fd/6 -ef /workspace/a ] || kill $p; done")
        with raises_errno(errno.EIO):
            file.write(b"\ntouch /workspace/run\n" * 1000)
    (demo.files / "b").write_text("b")
    assert demo.inside("ls; cat a b").stdout == "a\nb\nb"


def test_it_outlives_a_shortage_of_processes(mount):
    demo = mount("transport=shell", "pids=24").mkdir()
    with open(demo.files / "file", "wb", buffering=0) as file:
        with ExitStack() as stack, raises_errno(errno.EAGAIN):
            for _ in range(30):
                stack.callback(os.close, os.open(demo.files / "file", os.O_RDWR))
        wait_for(lambda: len(demo.engine.docker("top", demo.container).stdout.splitlines()) < 12)
        file.write(b"still open")
    assert demo.exec("cat file") == "still open"


def test_nonsense_from_a_tool_costs_only_the_connection(mount):
    demo = mount("transport=shell").mkdir()
    demo.inside("touch file; mv /bin/stat /bin/stat.real")
    for nonsense in "echo junk", "exec yes":
        lie = f"""'#!/bin/sh\ncase $* in *./file*) {nonsense};; *) exec stat.real "$@"; esac'"""
        demo.inside(f"echo {lie} >/bin/stat; chmod +x /bin/stat")
        with raises_errno(errno.EIO):
            (demo.files / "file").stat()
        assert demo.exec("ls") == "file\n"
    assert "malformed answer" in demo.mount.log() and "too much" in demo.mount.log()


def test_a_missing_shell_is_named(mount):
    demo = mount("transport=shell", "shell=bash").mkdir()
    demo.exec("rm /bin/bash")
    with raises_errno(errno.ENOENT):
        demo.exec("true")
    assert 'has no "bash"' in demo.mount.log()


def test_a_command_may_remove_the_private_directory(demo):
    # rm itself fails if a helper makes a file there just then.
    with raises_errno(errno.EIO, errno.EREMOTEIO):
        demo.exec("rm -r ~/.sbxfs")
    assert demo.exec("echo again") == "again\n"


def test_a_missing_tool_is_named(mount, engine):
    image = engine.derive_image("localhost/no-dd", "rm /bin/dd /usr/bin/setsid", base=DEBIAN)
    sbx = mount("transport=shell", image=image)
    with raises_errno(errno.ENOENT):
        sbx.create()
    assert "lacks: dd setsid" in sbx.log()
    assert sbx.names() == sbx.containers() == []


def test_auto_falls_back_where_the_agent_cannot_run(mount, engine):
    # The agent's copy never becomes executable, as on a noexec mount or another CPU.
    script = r"""mv /bin/chmod /bin/chmod.real
        printf '#!/bin/sh\ncase $* in *sbxfs-agent*) exit; esac; exec chmod.real "$@"' >/bin/chmod
        chmod.real 755 /bin/chmod"""
    exercise(mount(image=engine.derive_image("localhost/no-agent", script, base=DEBIAN)).mkdir())


def test_bash_may_be_the_images_sh(mount, engine):
    image = engine.derive_image("localhost/bash-as-sh", "ln -sf bash /bin/sh", base=DEBIAN)
    exercise(mount("transport=shell", image=image).mkdir())


def test_podman(mount, podman):
    exercise(mount("transport=shell", engine=podman, image=BUSYBOX).mkdir())
