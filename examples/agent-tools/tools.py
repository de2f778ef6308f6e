#!/usr/bin/env python3
"""A coding agent's tools, for arguments that a model chose. Reads a call a line, as JSON.

    sbxfs -o locked ~/sbx
    echo '{"tool": "run", "command": "uname -s"}' | tools.py ~/sbx task
"""

import errno
import json
import os
import re
import shlex
import stat
import sys
from pathlib import Path

LIMIT = 64 * 1024  # bytes in one answer


def clipped(stream):
    data = stream.read(LIMIT + 1)
    return data[:LIMIT].decode(errors="replace") + ("\n[cut]" if len(data) > LIMIT else "")


def open_regular(path, flags):
    """The workspace can leave a FIFO anywhere, and opening one would wait for ever."""
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ValueError("not a regular file")
    return descriptor


class Tools:
    NAMES = ("read_file", "write_file", "list_directory", "run")

    def __init__(self, mount, name):
        mount = Path(mount)
        settings = json.loads((mount / ".ctl").read_text())
        if not settings["locked"] or settings["trust"]:
            raise ValueError(f"mount {mount} with -o locked, and without trust")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
            raise ValueError(f"{name!r} is not a workspace's name")
        (mount / ".ctl").write_text(f"ensure {name} expires=8h\n")
        self.directory = mount / name

    def locate(self, path):
        """No link leads out of workspace/. `..` could, so the kernel must never see one."""
        inside = Path(os.path.normpath(os.path.join("/workspace", path)))
        if not inside.is_relative_to("/workspace"):
            raise ValueError(f"{path} is outside /workspace")
        return self.directory / inside.relative_to("/")

    def read_file(self, path):
        with open(self.locate(path), "rb", opener=open_regular) as file:
            return clipped(file)

    def write_file(self, path, text):
        path, data = self.locate(path), text.encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb", opener=open_regular) as file:
            file.write(data)

    def list_directory(self, path="."):
        return sorted(os.listdir(self.locate(path)))

    def run(self, command):
        """Each descriptor reads back its own output, so calls may run in parallel."""
        with open(self.directory / "exec", "r+b", buffering=0) as shell:
            ending = ""
            try:
                shell.write(f'sh -c {shlex.quote(command)}; echo "[exit code $?]"\n'.encode())
            except OSError as error:
                if error.errno not in (errno.ETIMEDOUT, errno.EFBIG):
                    raise
                ending = f"[ended: {error.strerror}]\n"
            with open(shell.fileno(), "rb", closefd=False) as output:
                return clipped(output) + ending

    def answer(self, line):
        try:
            arguments = dict(json.loads(line))
            tool = arguments.pop("tool", None)
            if tool not in self.NAMES:
                raise ValueError(f"the tools are {', '.join(self.NAMES)}")
            return {"result": getattr(self, tool)(**arguments)}
        except OSError as error:
            return {"error": error.strerror}  # without the path on the host
        except (AttributeError, TypeError, ValueError) as error:
            return {"error": str(error)}


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: tools.py MOUNT NAME")
    try:
        tools = Tools(*sys.argv[1:])
    except (OSError, ValueError) as error:
        sys.exit(f"tools.py: {error}")
    for line in sys.stdin:
        print(json.dumps(tools.answer(line)), flush=True)
