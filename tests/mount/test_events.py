"""Changes made inside raise inotify events on the host, and the reverse."""

import contextlib
import ctypes
import os
import select
import subprocess

import pytest

from rig import run, wait_for
from rig.callers import started

EVENTS = "create,modify,attrib,close_write,delete,move,delete_self,move_self"


class Watcher:
    """inotifywait, whose events are read up to a mark that the host makes."""

    def __init__(self, process, root):
        self.process, self.root = process, root
        while b"established" not in process.stderr.readline():
            assert process.poll() is None

    def drain(self):
        (self.root / "mark").mkdir()
        (self.root / "mark").rmdir()
        events = []
        for line in self.process.stdout:
            event = line.decode().strip().replace(f"{self.root}/", "").replace(",CLOSE", "")
            if event == "DELETE,ISDIR mark":
                return events
            if "mark" not in event and event not in events[-1:]:
                events.append(event)
        raise AssertionError("inotifywait ended")


@contextlib.contextmanager
def watching(workspace, *arguments):
    command = ["inotifywait", "-m", "-e", EVENTS, "--format", "%e %w%f", workspace.files]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started(workspace, *command, *arguments, **pipes) as process:
        yield Watcher(process, workspace.files)


@pytest.mark.parametrize(
    "command, expected",
    [
        ("echo x > d/new", ["CREATE d/new", "MODIFY d/new", "CLOSE_WRITE d/new"]),
        ("echo x >> d/f", ["MODIFY d/f", "CLOSE_WRITE d/f"]),
        ("chmod 600 d/f", ["ATTRIB d/f"]),
        ("rm d/f", ["DELETE d/f"]),
        ("mv d/f d/g", ["MOVED_FROM d/f", "MOVED_TO d/g"]),
        ("mv d/f e/f", ["MOVED_FROM d/f", "MOVED_TO e/f"]),
        ("mkdir d/sub", ["CREATE,ISDIR d/sub"]),
        ("rmdir e", ["DELETE_SELF e/", "DELETE,ISDIR e"]),
        ("ln -s f d/link", ["CREATE d/link"]),
        ("rm d/f; mkdir d/f", ["DELETE d/f", "CREATE,ISDIR d/f"]),
    ],
)
def test_each_kind_of_change_is_raised_once(ws, command, expected):
    ws.exec("mkdir d e; echo old > d/f")
    with watching(ws, "-r") as watcher:
        ws.exec(command)
        assert watcher.drain() == expected


def test_a_watcher_of_one_file_hears_of_it(ws):
    ws.exec("mkdir d; echo old > d/f")
    with watching(ws, ws.files / "d" / "f") as watcher:
        ws.exec("echo x >> d/f")
        assert watcher.drain() == ["MODIFY d/f", "CLOSE_WRITE d/f"]
        ws.exec("echo new > d/g; mv d/g d/f")
        assert "DELETE_SELF d/f" in watcher.drain()


def test_the_hosts_own_changes_do_not_echo(ws):
    with watching(ws) as watcher:
        run("sh", "-c", "echo x > f; chmod 600 f; mv f g; rm g", cwd=ws.files)
        ws.exec("true")
        assert watcher.drain() == [
            *("CREATE f", "MODIFY f", "CLOSE_WRITE f", "ATTRIB f"),
            *("MOVED_FROM f", "MOVED_TO g", "DELETE g"),
        ]


def test_replaying_changes_nothing_inside(ws):
    describe = "find . -mindepth 1 -printf '%p %i %m %s %T@ %C@\\n' | sort"
    with watching(ws) as watcher:
        before = ws.exec(
            "{ for i in $(seq 50); do echo a > f$i; rm f$i; echo b > f$i; mv f$i g$i; "
            f"mkdir f$i; rmdir f$i; echo c > f$i; done; {describe}; }}"
        )
        assert len(watcher.drain()) > 500
    assert ws.inside(describe).stdout == before


def test_events_go_on_after_a_restart(sbx):
    demo = sbx.mkdir()
    demo.exec("mkdir -p a/b")
    with watching(demo, "-r") as watcher:
        demo.write("status", "restart")
        demo.exec("mkdir a/b/c")
        assert watcher.drain() == ["CREATE,ISDIR a/b/c"]


def test_a_watch_outlives_its_workspace(sbx):
    """The kernel keeps a watched file after it has let go of every directory above it."""
    demo = sbx.mkdir()
    (demo.files / "f").touch()
    command = ["inotifywait", "-m", demo.files / "f"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as watcher:
        assert any(b"established" in line for line in watcher.stderr)
        demo.write("status", "destroy")
        sbx.mkdir("next")  # by now the first is forgotten
        watcher.kill()
    assert os.listdir(sbx.mkdir("last").files) == []


def test_libinotifytools_finds_the_new_content_when_it_hears(ws):
    class Event(ctypes.Structure):
        _fields_ = [(name, ctypes.c_uint32) for name in ("wd", "mask", "cookie", "len")]
        _fields_ += [("name", ctypes.c_char * 16)]

    close_write = 8
    library = ctypes.CDLL("libinotifytools.so.0")
    library.inotifytools_next_event.restype = ctypes.POINTER(Event)
    (ws.files / "f").write_text("0")
    assert library.inotifytools_initialize()
    try:
        assert library.inotifytools_watch_recursively(bytes(ws.files), close_write)
        for count in "123":
            with started(ws, "sh", "-c", f"echo 'printf {count} 1<> f' > exec") as writer:
                event = library.inotifytools_next_event(ctypes.c_long(20))
                assert event.contents.name == b"f"
                assert (ws.files / "f").read_text() == count
                assert writer.wait() == 0
    finally:
        library.inotifytools_cleanup()


def test_node_fs_watch(ws):
    program = """
        require("fs").watch("workspace", (type, name) => console.log(type, name));
        console.log("ready");
    """
    with started(ws, "node", "-e", program, stdout=subprocess.PIPE, text=True) as node:
        assert node.stdout.readline() == "ready\n"
        ws.inside("echo x > f")
        assert [node.stdout.readline() for _ in range(2)] == ["rename f\n", "change f\n"]


def test_vim_rereads_a_file_that_changed_inside(ws, tmp_path):
    (ws.files / "f").write_text("before\n")
    commands = [
        "set autoread",
        "call writefile(['echo after > f'], '../exec')",
        "checktime",
        f"write {tmp_path}/seen",
        "quit",
    ]
    run("vim", "-Nesu", "NONE", "-i", "NONE", *(f"+{c}" for c in commands), "f", cwd=ws.files)
    assert (tmp_path / "seen").read_text() == "after\n"


def test_host_edits_reach_a_watcher_inside(ws):
    (ws.files / "f").write_text("before\n")
    command = ["exec", ws.container, "tail", "-n+1", "-s1000", "-f", "/workspace/f"]
    options = {"env": ws.engine.environment(), "stdout": subprocess.PIPE}
    with started(ws, "docker", *command, **options) as tail:
        assert tail.stdout.readline() == b"before\n"
        watches = "grep -l '^inotify' /proc/$(pgrep -x tail)/fdinfo/* || :"
        wait_for(lambda: ws.exec(watches), "tail to use inotify")
        with (ws.files / "f").open("a") as file:
            file.write("after\n")
        assert select.select([tail.stdout], [], [], 20)[0]
        assert os.read(tail.stdout.fileno(), 99) == b"after\n"
        ws.exec("kill $(pgrep -x tail)")
