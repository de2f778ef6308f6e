"""The file systems that are compared. Each is a context manager, with a store of its own."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from rig import DEBIAN, Mount, as_user, run, wait_for
from rig.janitor import abort_mounts, fuse_mounts

TIMEOUTS = ["dcache_timeout", "attr_timeout", "entry_timeout", "negative_timeout"]
SSHFS_TUNED = ["kernel_cache", "max_conns=2", *(f"{name}=600" for name in TIMEOUTS)]


class Side:
    """`dir` is where work is done. `store` is the disk directory behind it, for checking."""

    name: str
    dir: Path
    store: Path

    def __init__(self, engine, user=None, url=None):
        self.engine = engine
        self.user = user
        self.url = url or engine.url

    def __enter__(self):
        self.home = Path(tempfile.mkdtemp(prefix="side-", dir=self.engine.dir.parent))
        self.home.chmod(0o755)
        if self.user:
            shutil.chown(self.home, self.user)
            shutil.chown(self.engine.socket, self.user)
        self.create()
        return self

    def __exit__(self, *_):
        self.destroy()

    def run(self, script, *arguments, check=True):
        """Runs a shell script in `dir`, and returns its output."""
        command = ["sh", "-ec", f'cd "$0"; {script}', self.dir, *arguments]
        return run(*as_user(self.user), *command, check=check, timeout=3600).stdout

    def reset(self, archive=None):
        """Leaves only the archive's files in the store, behind a fresh mount."""
        self.unmount()
        run("find", self.store, "-mindepth", "1", "-delete", timeout=None)
        os.sync()  # not after the archive, or `rm -r` would time the disk freeing its blocks
        if archive:
            run("tar", "-C", self.store, "-xof", archive, timeout=None)
        self.mount()

    def remount(self):
        self.unmount()
        self.mount()

    def mount(self):
        """Mounts and connects, with nothing cached."""
        self.attach()
        self.run("test ! -e absent")

    def volume(self, container):
        mounts = self.engine.inspect(container)["Mounts"]
        return next(Path(m["Source"]) for m in mounts if m["Destination"] == "/workspace")


class Local(Side):
    name = "local"

    def create(self):
        self.dir = self.store = self.home

    def reset(self, archive=None):
        super().reset(archive)
        if self.user:
            run("chown", "-R", self.user, self.store)

    def attach(self):
        pass

    def unmount(self):
        pass

    def destroy(self):
        shutil.rmtree(self.home)


class Sshfs(Side):
    """SFTP straight over `docker exec`, with no ssh, to a container with sbxfs's default limits."""

    name = "sshfs"

    def __init__(self, engine, options, **where):
        super().__init__(engine, **where)
        self.options = options
        self.process = None

    def create(self):
        flags = ["--detach", "--cpus=1", "--memory=2g", "--volume=/workspace"]
        started = self.engine.docker("run", *flags, self.engine.image(DEBIAN), "sleep", "infinity")
        self.container = started.stdout.strip()
        self.store = self.volume(self.container)
        self.dir = self.home / "mount"
        run(*as_user(self.user), "mkdir", self.dir)
        self.connect = self.home / "connect"
        self.connect.write_text(
            f"#!/bin/sh\nexec docker exec -i {self.container} /usr/lib/openssh/sftp-server\n"
        )
        self.connect.chmod(0o755)

    def attach(self):
        options = ",".join([f"ssh_command={self.connect}", *self.options])
        self.process = subprocess.Popen(
            [*self.engine.enter, *as_user(self.user)]
            + ["sshfs", "-f", "-o", options, "container:/workspace", self.dir],
            env={**self.engine.environment(), "DOCKER_HOST": self.url},
            stdin=subprocess.DEVNULL,
        )
        wait_for(lambda: self.dir in fuse_mounts(), "sshfs to mount")

    def unmount(self):
        if self.process:
            abort_mounts(self.dir)
            self.process.wait(timeout=30)
            self.process = None

    def destroy(self):
        self.unmount()
        self.engine.docker("rm", "--force", "--volumes", self.container, timeout=600)


class Sbxfs(Side):
    name = "sbxfs"

    def __init__(self, engine, options, **where):
        super().__init__(engine, **where)
        self.options = options

    def create(self):
        environment = {"DOCKER_HOST": self.url}
        self.sbx = Mount(self.engine, *self.options, user=self.user, env=environment).start()
        self.workspace = self.sbx.workspace("bench")
        self.dir = self.workspace.files
        run(*self.sbx.as_user, "mkdir", "-p", self.workspace.path, self.dir)
        self.run("ls")
        (self.container,) = self.sbx.containers()
        self.store = self.volume(self.container)

    def attach(self):
        self.sbx.start()

    def unmount(self):
        if self.sbx.process:
            self.sbx.stop()

    def destroy(self):
        self.sbx.close()
