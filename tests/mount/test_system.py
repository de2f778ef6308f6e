"""Mounting as the system does it: mount(8), fstab and systemd."""

import re
import socket
import subprocess

import pytest

from rig import BUILD, BUSYBOX, SBXFS, USER, run


# mount(8) drops PATH and believes only /etc/fstab, so these run in a mount namespace of their own.
# It first lets go of its copies of other tests' mounts, whose daemons could not end otherwise.
NAMESPACE = """
    umount --all --lazy --no-canonicalize --no-mtab --types fuse.sbxfs
    mount --no-mtab --bind "${PATH%%:*}" /usr/local/bin
    mount --no-mtab --bind fstab /etc/fstab
    exec "$@"
"""


@pytest.fixture
def sbx(mount, on_path):
    return mount(image=BUSYBOX, start=False, env=on_path)


def settings_of(sbx):
    return ",".join([f"engine={sbx.engine.url}", *sbx.settings()])


def on_system(sbx, script, fstab=""):
    """Runs `script` beside the mount point, as the mount's user, with sbxfs installed."""
    (sbx.dir / "fstab").write_text(fstab)
    return run(
        *(*sbx.engine.enter, "unshare", "--mount", "sh", "-ec", NAMESPACE, "sh"),
        *(*sbx.as_user, "sh", "-ec", script),
        cwd=sbx.dir,
        env={**sbx.env, "LIBMOUNT_UTAB": str(sbx.dir / "utab")},
    ).stdout.splitlines()


@pytest.mark.parametrize(
    "options, flags",
    [
        ("defaults", "rw,nosuid,nodev,noatime"),
        ("suid,dev,exec,strictatime,lazytime,async", "rw,nosuid,nodev,noatime"),
        ("ro,noexec,sync,dirsync,relatime", "ro,nosuid,nodev,noexec,noatime,sync,dirsync"),
    ],
)
def test_mount_takes_generic_options_and_stays_nosuid_and_nodev(sbx, options, flags):
    script = f"""
        mkdir sbxfs  # as a clone is named
        mount -t fuse.sbxfs -o {options},{settings_of(sbx)} sbxfs sbx
        findmnt -no OPTIONS sbx
        umount -l sbx
    """
    assert on_system(sbx, script) == [f"{flags},user_id=0,group_id=0"]


@pytest.mark.parametrize("source", ["sbxfs", "none"])
def test_an_fstab_line_is_mounted_once(sbx, source):
    options = r"nofail,_netdev,x-systemd.requires=docker.service,comment=x,env=A=b\,c"
    script = """
        mkdir sbx; mount -a; mount -a
        mkdir sbx/demo; echo 'echo $A' > sbx/demo/exec; cat sbx/demo/output
        ! mount -o remount,suid "$PWD/sbx" 2>&1
        findmnt -no VFS-OPTIONS sbx
        umount -l sbx
    """
    line = f"{source} {sbx.path} fuse.sbxfs {options},{settings_of(sbx)} 0 0\n"
    output, refusal, flags = on_system(sbx, script, line)
    assert (output, flags) == ("b,c", "rw,nosuid,nodev,noatime")
    assert "unmount it" in refusal


def test_a_user_mounts_an_fstab_line_that_allows_it(mount, on_path):
    sbx = mount(image=BUSYBOX, start=False, user=USER, env=on_path)
    script = "mkdir sbx; mount sbx; stat -c %U sbx; findmnt -no VFS-OPTIONS sbx; umount -l sbx"
    line = f"sbxfs {sbx.path} fuse.sbxfs noauto,user,exec,{settings_of(sbx)} 0 0\n"
    assert on_system(sbx, script, line) == [USER, "rw,nosuid,nodev,noatime"]


@pytest.mark.parametrize("word", ["memory=4G", "/mnt/my"])
def test_a_stray_word_is_not_taken_for_a_source(tmp_path, word):
    result = run(SBXFS, word, "dir", cwd=tmp_path, env={}, check=False)
    assert result.returncode == 2 and "one mount point" in result.stderr


@pytest.fixture
def unit(tmp_path):
    """The unit, as it would be if this build were installed."""
    text = (BUILD / "data" / "sbxfs.service").read_text()
    path = tmp_path / "sbxfs.service"
    path.write_text(re.sub(r'(?<=ExecStart=")[^"]*', str(SBXFS), text))
    return path


def test_systemd_accepts_the_unit(unit):
    env = {"XDG_RUNTIME_DIR": str(unit.parent), "HOME": str(unit.parent)}
    result = run("systemd-analyze", "--user", "--man=no", "verify", unit, env=env)
    assert unit.name not in result.stderr


@pytest.mark.parametrize("address", ["{}/notify", "@{}"], ids=["path", "abstract"])
def test_the_units_command_says_when_it_is_ready(sbx, unit, address):
    line = re.search("^ExecStart=(.*)", unit.read_text(), re.M)[1]
    address = address.format(sbx.dir)
    env = {"SBXFS_OPTIONS": settings_of(sbx), "SBXFS_MOUNT": sbx.path, "NOTIFY_SOCKET": address}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.settimeout(30)
        manager.bind(address.replace("@", "\0"))
        # Abstract addresses belong to a network namespace, so this one stays out of the engine's.
        sbx.process = subprocess.Popen(["sh", "-c", f"exec {line}"], env={**sbx.env, **env})
        assert manager.recv(100) == b"READY=1"
    assert sbx.mounted and sbx.names() == []
    sbx.process.terminate()
    sbx.wait()
    assert not sbx.mounted
