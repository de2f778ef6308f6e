"""Starting and ending the program."""

import errno
import os
import re
import shutil
import signal
import stat

import pytest

from rig import BUILD, BUSYBOX, ROOT, SBXFS, USER, raises_errno, run, wait_for

SETTINGS = """
    image repo ref run env cpu memory pids tmp_size run_as read_only_root expires grace sleep_after
    timeout max_output shell network engine deployment transport pull cache git_credentials
    allow_image allow_repo allow_net max_lifetime locked trust uid gid allow_other ro
""".split()


@pytest.fixture
def unmounted(mount):
    """Like `mount`, but the test starts the program."""
    return lambda *options, **settings: mount(*options, image=BUSYBOX, start=False, **settings)


def launch(sbx, *flags):
    """Runs the program as a user does. Pipes that a daemon kept open would make this time out."""
    return run(*sbx.command(*flags), env=sbx.env, check=False, timeout=30)


def daemons(sbx):
    """The processes whose command line names the mount's deployment."""
    return run("pgrep", "-f", f"deployment={sbx.deployment}", check=False).stdout.split()


def mount_flags(sbx):
    return run("findmnt", "-no", "OPTIONS", "--nocanonicalize", sbx.path).stdout.strip().split(",")


def assert_refused(result, *words):
    assert result.returncode > 0
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in words:
        assert str(word).lower() in result.stderr.lower()


def assert_does_not_mount(sbx, *words):
    assert_refused(launch(sbx), *words)
    assert not sbx.mounted
    assert not sbx.path.exists()
    wait_for(lambda: not daemons(sbx), "the program to end")


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help_lists_every_setting(flag):
    result = run(SBXFS, flag, env={})
    assert "MOUNTPOINT" in result.stdout
    assert result.stderr == ""
    assert set(SETTINGS) <= set(re.findall(r"\w+", result.stdout))


def test_version_is_the_projects():
    version = re.search(r"\bversion: '(.*?)'", (ROOT / "meson.build").read_text())[1]
    assert run(SBXFS, "--version", env={}).stdout.splitlines()[0] == f"sbxfs {version}"


@pytest.mark.parametrize("arguments", [[], ["-o"], ["--bogus", "a"], ["a", "b"]], ids=" ".join)
def test_a_wrong_command_line_is_refused(engine, tmp_path, arguments):
    result = run(SBXFS, *arguments, env=engine.environment(), cwd=tmp_path, check=False)
    assert_refused(result)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("unmount", [["umount"], ["fusermount3", "-u"]], ids=lambda words: words[0])
def test_it_returns_once_usable_and_ends_when_unmounted(unmounted, unmount):
    sbx = unmounted()
    result = launch(sbx)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert sbx.mkdir("demo").exec("echo hello") == "hello\n"

    for pid in daemons(sbx):
        assert os.getsid(int(pid)) != os.getsid(0)
        assert os.readlink(f"/proc/{pid}/cwd") == "/"

    wait_for(lambda: run(*unmount, sbx.path, check=False).returncode == 0, "the unmount")
    assert not sbx.mounted
    wait_for(lambda: not daemons(sbx), "the daemon to end")
    assert len(sbx.containers()) == 1


@pytest.mark.parametrize("name", ["a/b/c", "with space, and comma", "trailing/"])
def test_a_missing_mount_point_is_created(unmounted, name):
    sbx = unmounted()
    sbx.path = sbx.dir / name
    run(*sbx.command()[:-1], name, env=sbx.env, cwd=sbx.dir)
    assert sbx.mounted
    assert sbx.names() == []
    run("umount", sbx.path)
    wait_for(lambda: not daemons(sbx), "the daemon to end")


def test_a_file_is_no_mount_point(unmounted):
    sbx = unmounted()
    sbx.path.write_text("precious")
    assert_refused(launch(sbx), sbx.path, "directory")
    assert sbx.path.read_text() == "precious"


def test_a_live_mount_is_not_covered(unmounted):
    sbx = unmounted().start()
    assert_refused(launch(sbx), sbx.path, "already")
    assert sbx.names() == []
    sbx.stop()
    assert not sbx.mounted


@pytest.mark.parametrize("user", [None, USER], ids=["root", "user"])
def test_a_mount_left_dead_by_a_crash_is_cleared(unmounted, user):
    sbx = unmounted(user=user).start()
    script = "mkdir demo && echo kept > demo/workspace/file"
    run(*sbx.as_user, "sh", "-c", f'cd "$0" && {script}', sbx.path)
    sbx.kill()
    assert sbx.mounted
    assert "not connected" in run(*sbx.as_user, "ls", sbx.path, check=False).stderr

    assert launch(sbx).returncode == 0
    assert run(*sbx.as_user, "cat", sbx / "demo/workspace/file").stdout == "kept\n"
    run(*sbx.as_user, "fusermount3", "-uz", sbx.path)
    assert not sbx.mounted, "the dead mount is still underneath"
    wait_for(lambda: not daemons(sbx), "the daemon to end")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_a_signal_unmounts_and_keeps_the_workspaces(unmounted, name):
    sbx = unmounted().start()
    demo = sbx.mkdir("demo")
    (demo.files / "file").write_text("kept")
    sbx.process.send_signal(signal.Signals[name])
    sbx.wait()
    assert not sbx.mounted

    sbx.start()
    assert demo.read("status") == "running"
    assert (demo.files / "file").read_text() == "kept"


def test_sigterm_ends_a_mount_that_is_in_use(unmounted):
    sbx = unmounted().start()
    demo = sbx.mkdir("demo")
    with open(demo.files / "file", "wb", buffering=0) as file:
        file.write(b"synced")
        os.fsync(file.fileno())
        sbx.process.terminate()
        sbx.wait()
        assert not sbx.mounted
        with raises_errno(errno.ENOTCONN):
            file.close()
    sbx.start()
    assert (demo.files / "file").read_text() == "synced"


def test_the_mount_is_nosuid_nodev_and_its_owners_alone(unmounted):
    sbx = unmounted(user=USER).start()
    assert {"nosuid", "nodev"} <= set(mount_flags(sbx))
    assert run(*sbx.as_user, "stat", "-c%U", sbx.path).stdout == f"{USER}\n"
    with raises_errno(errno.EACCES):
        os.listdir(sbx.path)


def test_a_mount_by_root_is_nosuid_and_nodev_too(unmounted):
    assert {"nosuid", "nodev"} <= set(mount_flags(unmounted().start()))


@pytest.mark.parametrize(
    "option, named",
    [
        ("memroy=1G", "memroy"),
        ("memory=lots", "memory"),
        ("cpu=", "cpu"),
        ("expires=01/02/2027", "expires"),
        ("transport=pigeon", "transport"),
        ("engine=gopher://localhost", "unix://"),
        ("pids=100,image", "image"),
    ],
)
def test_a_bad_setting_is_one_line(unmounted, option, named):
    assert_does_not_mount(unmounted(option), named)


def test_a_stopped_engine_is_one_line(private_engine, unmounted):
    sbx = unmounted(engine=private_engine)
    private_engine.stop()
    assert_does_not_mount(sbx, private_engine.socket, "start")


def test_a_socket_that_denies_access_is_one_line(engine, unmounted):
    sbx = unmounted(user=USER)
    os.chown(engine.socket, 0, -1)
    assert not engine.socket.stat().st_mode & stat.S_IWOTH
    assert_does_not_mount(sbx, engine.socket, "permission", "group")


def test_the_installed_program_needs_nothing_beside_it(unmounted, tmp_path):
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", tmp_path)
    (program,) = tmp_path.glob("**/bin/sbxfs")
    sbx = unmounted("transport=agent")
    sbx.program = shutil.move(program, sbx.dir)
    assert sbx.start().mkdir("demo").exec("echo installed") == "installed\n"
