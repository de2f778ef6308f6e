"""The mount's root and a workspace's own directory, under ordinary tools."""

import errno
import io
import json
import mmap
import os
import shutil
import tarfile

import pytest

from rig import BUSYBOX, USER, as_user, raises_errno, run, wait_for
from rig.callers import opened, shell

FILES = ["env", "exec", "exit", "expires", "info", "output", "ports", "sleep_after", "status"]


@pytest.fixture
def small(mount):
    return mount(image=BUSYBOX)


def test_the_listing_agrees_with_stat(ws):
    assert sorted(os.listdir(ws.mount.path)) == [".ctl", ".log", ws.name]
    assert sorted(os.listdir(ws.path)) == sorted([*FILES, "jobs", "workspace"])
    entries = [*os.scandir(ws.mount.path), *os.scandir(ws.path)]
    for entry in entries:
        assert entry.inode() == os.stat(entry).st_ino == os.stat(entry).st_ino
        assert entry.is_dir() == os.path.isdir(entry)
    assert len({entry.inode() for entry in entries}) == len(entries)
    for missing in (ws / "nothing", ws.mount / "nothing", ws / "jobs/nothing", ws / "jobs/.git"):
        with raises_errno(errno.ENOENT):
            missing.stat()
    assert os.statvfs(ws.path).f_blocks > 0 and os.statvfs(ws.mount.path).f_namemax == 255


def test_tar_and_grep_read_everything_and_run_nothing(transport_ws):
    ws = transport_ws
    shell("dash", ws, "mkdir jobs/j; echo 'echo needle' > jobs/j/exec; echo wait > jobs/j/status")
    try:
        ws.exec("echo needle")
        archive = run("tar", "-c", ".", cwd=ws.path, text=False).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            found = {each.name[2:]: tar.extractfile(each).read() for each in tar if each.isfile()}
        assert json.loads(found.pop("info"))["name"] == ws.name
        assert found == {name: (ws / name).read_bytes() for name in found}
        assert (found["output"], found["jobs/j/exit"]) == (b"needle\n", b"0\n")
        matches = run("grep", "-rl", "needle", cwd=ws.path).stdout.split()
        assert sorted(matches) == ["jobs/j/stdout", "output"]
    finally:
        (ws / "jobs/j").rmdir()


def test_a_reader_that_trusts_the_size_gets_the_whole_value(ws):
    ws.exec("echo some output")
    for path in [ws.mount / ".ctl", *(ws / name for name in FILES)]:
        with opened(path, os.O_RDONLY) as file:
            size = os.fstat(file).st_size
            assert len(os.read(file, size + 1)) == size, path
    with opened(ws / "exec") as file:
        position = os.write(file, b"seq 1000\n")
        assert os.fstat(file).st_size - position == len(os.read(file, 9999)) == 3893


@pytest.mark.parametrize("cat", ["cat", "busybox cat"])
def test_tools_that_copy_within_the_kernel_get_everything(ws, cat):
    script = f"""
        echo 'seq 50000' > workspace/script; {cat} workspace/script > exec
        {cat} output > workspace/a; {cat} output | cat > workspace/b; cp output workspace/c
        exec 3<> exec; {cat} workspace/script >&3; {cat} <&3 > workspace/d
        {cat} status
    """
    assert shell("dash", ws, script).stdout == "running\n"
    expected = run("seq", 50000).stdout
    assert [name for name in "abcd" if (ws.files / name).read_text() != expected] == []


def test_output_can_be_mapped(ws):
    expected = ws.exec("seq 50000").encode()
    with opened(ws / "output", os.O_RDONLY) as file:
        with mmap.mmap(file, 0, mmap.MAP_PRIVATE, mmap.PROT_READ) as pages:
            assert pages[:] == expected


def test_truncating_and_removing_change_nothing(ws):
    ws.exec("echo kept")
    before = ws.read("expires")
    with opened(ws.files, os.O_RDONLY), opened(ws / "jobs", os.O_RDONLY):
        shell("bash", ws, ": > expires; truncate -s0 expires; touch status; rm output ../.ctl")
        shell("bash", ws, "rmdir jobs workspace; rm -r jobs workspace")
        assert (ws.read("expires"), ws.read("output")) == (before, "kept")
        shell("bash", ws, "touch workspace/a; mkdir jobs/a; rmdir jobs/a")


def test_names_outside_workspace_are_fixed(ws):
    for attempt in (
        lambda: (ws / "notes").write_text("a"),
        lambda: (ws / "dir").mkdir(),
        lambda: (ws.mount / "file").touch(),
        lambda: (ws / "link").symlink_to("exec"),
        lambda: (ws / "exec").rename(ws / "run"),
        lambda: (ws / "exec").chmod(0o777),
    ):
        with raises_errno(errno.EPERM):
            attempt()
    with raises_errno(errno.EACCES):
        ws.write("output", "a")
    assert '"notes" cannot be made there' in ws.mount.log()


def test_rename_and_rmdir(small):
    demo, other = small.mkdir("demo"), small.mkdir("other")
    (demo.files / "a").write_text("a")
    with raises_errno(errno.EEXIST):
        demo.path.rename(other.path)
    assert run("mv", demo.path, other.path, check=False).returncode != 0
    with raises_errno(errno.ENOTEMPTY):
        demo.path.rmdir()

    with opened(demo / "exec") as file:
        run("mv", demo.path, small / "new")
        os.write(file, b"cat a\n")
    assert not demo.path.exists()
    assert small.workspace("new").read("output") == "a"
    other.path.rmdir()
    assert small.names() == ["new"]


def test_rm_r_destroys_a_busy_workspace_again_and_again(mount, transport):
    sbx = mount(f"transport={transport}", image=BUSYBOX)
    for remove in (lambda path: run("rm", "-r", path), shutil.rmtree):
        demo = sbx.mkdir()
        assert (os.listdir(demo.files), demo.read("output"), demo.read("exit")) == ([], "", "")
        demo.exec("mkdir -p a/b; touch a/b/c")
        (demo / "jobs/j").mkdir()
        demo.write("jobs/j/exec", "while :; do : > busy; sleep 0.01; done")
        remove(demo.path)
        assert not demo.path.exists()
    run("rm", "-rf", demo.path)
    assert (sbx.names(), sbx.containers(), sbx.volumes()) == ([], [], [])


def test_rm_r_spares_expired_and_failed_workspaces(mount):
    sbx = mount("image=localhost/absent", "pull=never", image=None)
    expired = sbx.create("expired", f"image={sbx.engine.image(BUSYBOX)}")
    expired.write("expires", "now")
    expired.wait_status("expired")
    (sbx / "failed").mkdir()
    failed = sbx.workspace("failed")
    failed.wait_status("failed")

    for each, number in [(expired, errno.EKEYEXPIRED), (failed, errno.EIO)]:
        for use in (
            lambda: each.write("exec", "true"),
            lambda: each.read("output"),
            lambda: each.read("exit"),
            lambda: os.listdir(each / "jobs"),
        ):
            with raises_errno(number):
                use()
        run("ls", "-l", each.path)
        assert run("rm", "-rf", each.path, check=False).returncode != 0
        assert f"echo destroy > {each.name}/status" in sbx.log()
        each.write("status", "destroy")
        assert not each.path.exists()


def test_listing_a_stopped_workspace_shows_its_last_sizes_and_wakes_nothing(small):
    demo = small.mkdir()
    demo.write("exec", "echo 12345")
    demo.write("status", "stop")
    shell("bash", demo, "ls -l . ..; cat status expires sleep_after env info exec")
    assert [(demo / name).stat().st_size for name in ("output", "exit")] == [6, 2]
    assert demo.read("status") == "stopped"
    assert demo.read("output") == "12345"
    assert demo.read("status") == "running"


def test_an_open_exec_keeps_the_workspace_awake(small):
    demo = small.mkdir()
    with opened(demo / "exec"):
        assert demo.info()["busy"]
    wait_for(lambda: not demo.info()["busy"])


def test_a_name_goes_when_another_mount_destroys_it(mount, small):
    demo = small.mkdir()
    twin = mount(image=BUSYBOX, deployment=small.deployment)
    twin.workspace("demo").write("status", "destroy")
    wait_for(lambda: not demo.path.exists())
    assert small.mkdir().exec("echo new") == "new\n"


def test_others_may_read_but_not_write_and_ro_stops_everyone(mount):
    sbx = mount("allow_other", image=BUSYBOX)
    demo = sbx.mkdir()
    attempts = [
        "echo 'touch a' > exec",
        "echo destroy > status",
        "echo gc > ../.ctl",
        "mkdir ../new",
        "mkdir jobs/new",
        "mv ../demo ../new",
        "rmdir ../demo",
        "rm -f status",
    ]

    def refused(user, message):
        for attempt in attempts:
            result = run(*as_user(user), "dash", "-c", attempt, cwd=demo.path, check=False)
            assert result.returncode != 0 and message in result.stderr, attempt
        assert run(*as_user(user), "cat", demo / "status").stdout == "running\n"

    refused(USER, "Permission denied")
    sbx.remount("ro")
    refused(None, "Read-only file system")
    assert (sbx.names(), os.listdir(demo.files)) == (["demo"], [])
