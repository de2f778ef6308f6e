"""Keeps a workspace/ busy: traffic.py write|read DIRECTORY

Each round ends with a line: `ok NAME`, `wrong NAME` or an errno's name. It stops when its standard
input ends. This is a process of its own, since a child of pytest would close inherited files, and
so wait for a frozen container.
"""

import errno
import itertools
import os
import select
import sys
import time

BLOCK = 64 * 1024
BLOCKS = 8
SOURCE = "source"


def content(name):
    return (name.encode().ljust(16) * (BLOCK // 16)) * BLOCKS


def write(number):
    """Odd rounds trust `close`, and even ones `fsync`."""
    name = f"written-{number}"
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT)
    try:
        for _ in range(BLOCKS):
            if os.write(descriptor, content(name)[:BLOCK]) != BLOCK:
                raise OSError(errno.ENOSPC, "short write")
            time.sleep(0.01)
        if number % 2 == 0:
            os.fsync(descriptor)
            print("ok", name, flush=True)
    finally:
        os.close(descriptor)
    return f"ok {name}"


def read(_):
    with open(SOURCE, "rb", buffering=0) as source:
        blocks = []
        for _ in range(BLOCKS):
            os.posix_fadvise(source.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            blocks.append(source.read(BLOCK))
            time.sleep(0.01)
    return f"{'ok' if b''.join(blocks) == content(SOURCE) else 'wrong'} {SOURCE}"


def main(verb, directory):
    os.chdir(directory)
    for number in itertools.count():
        try:
            print({"write": write, "read": read}[verb](number), flush=True)
            pause = 0
        except OSError as error:
            print(errno.errorcode[error.errno], flush=True)
            pause = 0.2
        if select.select([sys.stdin], [], [], pause)[0]:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
