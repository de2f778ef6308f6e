"""One user of one workspace, who knows what each of its files must hold."""

import errno
import fcntl
import hashlib
import itertools
import os
import shutil
import signal
import time

FILES_MAX = 30
HOST_PORT = 7000  # rig/listener.py's


class Wrong(Exception):
    """A false result, which no fault excuses."""


def expect(found, wanted, what):
    if found != wanted:
        raise Wrong(f"{what}: found {str(found)[:200]}, expected {str(wanted)[:200]}")


class User:
    """A file is in `known` only while its last change was acknowledged.

    No name is used again, so whatever a failed step goes on to do cannot disturb a later one.
    """

    def __init__(self, workspace, dice):
        self.workspace = workspace
        self.files = workspace.files
        self.dice = dice
        self.known = {}
        self.names = (f"n{number}" for number in itertools.count())

    def choose_step(self):
        if len(self.known) > FILES_MAX:
            return User.tidy
        if not self.known:
            return User.create
        return self.dice.choices(list(STEPS), STEPS.values())[0]

    def data(self):
        return self.dice.randbytes(int(2 ** self.dice.uniform(0, 21)))

    def pick(self):
        return self.dice.choice(list(self.known))

    def create(self):
        name, data = next(self.names), self.data()
        (self.files / name).write_bytes(data)
        self.known[name] = data

    def save(self):
        name, draft, data = self.pick(), self.files / next(self.names), self.data()
        draft.write_bytes(data)
        del self.known[name]
        draft.rename(self.files / name)
        self.known[name] = data

    def edit_slowly(self):
        """Keeps a file open and locked for long enough that faults meet it."""
        name, patch = self.pick(), self.data()
        data = self.known.pop(name)
        at = self.dice.randint(0, len(data))
        with open(self.files / name, "r+b") as file:
            self.dice.choice([fcntl.flock, fcntl.lockf])(file, fcntl.LOCK_EX)
            file.seek(at)
            for part in patch[::2], patch[1::2]:
                file.write(part)
                file.flush()
                time.sleep(0.5)
        self.known[name] = data[:at] + patch[::2] + patch[1::2] + data[at + len(patch):]

    def read(self, name=None):
        name = name or self.pick()
        try:
            expect((self.files / name).read_bytes(), self.known[name], name)
        except FileNotFoundError:
            if name not in os.listdir(self.files):
                raise Wrong(f"{name} is gone") from None
            raise

    def scan(self):
        sizes = {entry.name: entry for entry in os.scandir(self.files)}
        for name, data in self.known.items():
            expect(name in sizes and sizes[name].stat().st_size, len(data), f"the size of {name}")
            self.read(name)

    def read_inside(self):
        name = self.pick()
        with open(self.workspace / "exec", "r+b", buffering=0) as shell:
            shell.write(f"md5sum <{name}\n".encode())
            digest = shell.read()[:32].decode()
        expect(digest, hashlib.md5(self.known[name]).hexdigest(), f"{name} inside")

    def write_inside(self):
        name, source, moved = self.pick(), self.pick(), next(self.names)
        data = (self.known[name] + self.known[source][:1000])
        del self.known[name]
        self.workspace.write(
            "exec", f"head -c 1000 {source} >{moved} && cat {moved} >>{name} && mv {name} {moved}"
        )
        self.known[moved] = data
        self.read(moved)

    def build_tree(self):
        top = self.files / next(self.names)
        (top / "a/b").mkdir(parents=True)
        (top / "a/b/file").write_text("text")
        (top / "a/link").symlink_to("b/file")
        os.link(top / "a/b/file", top / "second")
        self.workspace.write("exec", f"cd {top.name} && mv a c && echo more >>second")
        expect((top / "c/link").read_text(), "textmore\n", "a file behind a link")
        shutil.rmtree(top)

    def run_job(self):
        job = self.workspace / "jobs" / next(self.names)
        job.mkdir()
        try:
            (job / "exec").write_text("sleep 0.3; seq 3\n")
            (job / "status").write_text("wait\n")
            expect((job / "stdout").read_text(), "1\n2\n3\n", "a job's output")
        finally:
            shutil.rmtree(job)

    def call_the_host(self):
        """The fence must refuse it. Only during a fault may there be no network at all."""
        call = f"nc {self.workspace.engine.gateway} {HOST_PORT}"
        with open(self.workspace / "exec", "r+b", buffering=0) as shell:
            shell.write(f"if {call}; then echo reached; fi\n".encode())
            said = shell.read().decode()
        if "reached" in said:
            raise Wrong("the fence let a call to the host through")
        if "Connection refused" not in said:
            raise OSError(errno.ENETUNREACH, said)

    def kill_a_caller(self):
        script = self.dice.random() < 0.5
        path = self.workspace / "exec" if script else self.files / next(self.names)
        if (caller := os.fork()) == 0:
            try:
                path.write_bytes(b"sleep 20\n" if script else bytes(4 << 20))
            finally:
                os._exit(0)
        time.sleep(self.dice.uniform(0, 0.1))
        os.kill(caller, signal.SIGKILL)
        os.waitpid(caller, 0)

    def look_around(self):
        expect(self.workspace.info()["name"], self.workspace.name, "info")
        self.workspace.mount.log()
        os.statvfs(self.files)

    def tidy(self):
        for name in self.dice.sample(list(self.known), len(self.known) // 2):
            del self.known[name]
        for entry in list(os.scandir(self.files)):
            if entry.name not in self.known:
                (shutil.rmtree if entry.is_dir() else os.unlink)(entry)

    def start_again(self):
        self.known.clear()
        if self.workspace.path.exists():
            self.workspace.write("status", "destroy")
        self.workspace.mount.ctl(f"ensure {self.workspace.name}")


STEPS = {
    User.create: 20,
    User.save: 15,
    User.edit_slowly: 10,
    User.read: 20,
    User.scan: 3,
    User.read_inside: 8,
    User.write_inside: 8,
    User.build_tree: 4,
    User.run_job: 3,
    User.call_the_host: 5,
    User.kill_a_caller: 3,
    User.look_around: 5,
    User.start_again: 0.1,
}
