"""What is written to and read from files in workspace/. The docker CLI says what is inside."""

import contextlib
import errno
import hashlib
import mmap
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rig import raises_errno, run, wait_for

MIB, GIB = 2**20, 2**30


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def digests_inside(workspace, *names):
    return workspace.inside('md5sum "$@"', *names).stdout.split()[::2]


def digest(data):
    return hashlib.md5(data).hexdigest()


def test_what_close_acknowledged_is_inside(any_ws):
    sizes = [0, 1, 4096, 65537, MIB // 2, MIB // 2 + 1, 3 * MIB + 17]
    contents = {f"noise{size}": noise(size) for size in sizes}
    contents |= {"zeros": bytes(70000), "script": b"\ntouch run\n" * 9000, "keys": b"\x10\x11\x10"}
    for name, data in contents.items():
        (any_ws.files / name).write_bytes(data)

    assert digests_inside(any_ws, *contents) == [digest(data) for data in contents.values()]
    assert sorted(os.listdir(any_ws.files)) == sorted(contents)
    assert all((any_ws.files / name).read_bytes() == data for name, data in contents.items())


def test_what_is_inside_reads_back(any_ws):
    data = noise(2 * MIB + 3)
    # The shell must stay: `kubectl exec` ends the input once nothing holds the output open.
    any_ws.inside("cat >file; exit", input=data, text=False)
    with open(any_ws.files / "file", "rb", buffering=0) as file:
        assert os.pread(file.fileno(), 10, MIB + 1) == data[MIB + 1:MIB + 11]
        assert os.pread(file.fileno(), 10, len(data) - 2) == data[-2:]
        assert os.pread(file.fileno(), 10, len(data) + 5) == b""
        assert file.read() == data


def test_fsync_and_commands_see_an_open_files_writes(any_ws):
    with open(any_ws.files / "file", "wb", buffering=0) as file:
        for _ in range(4):
            file.write(b"a" * 1000)
        os.fsync(file.fileno())
        assert any_ws.inside("wc -c <file").stdout == "4000\n"
        file.write(b"b")
        file.write(b"c")
        assert any_ws.exec("tail -c 3 file") == "abc"
        os.fdatasync(file.fileno())

    directory = os.open(any_ws.files, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


def test_random_writes_and_truncations(any_ws):
    chance, model = random.Random(1), bytearray()
    with open(any_ws.files / "file", "w+b", buffering=0) as file:
        for _ in range(30):
            offset = chance.choice([0, chance.randrange(200000)])
            if chance.random() < 0.2:
                file.truncate(offset)
                model = model[:offset].ljust(offset, b"\0")
                continue
            data = chance.randbytes(chance.choice([1, 100, 9000, 70000]))
            os.pwrite(file.fileno(), data, offset)
            model = model.ljust(offset, b"\0")
            model[offset:offset + len(data)] = data
            assert os.fstat(file.fileno()).st_size == len(model)
        assert os.pread(file.fileno(), MIB, 0) == model
    assert digests_inside(any_ws, "file") == [digest(model)]


def test_huge_sparse_files(any_ws):
    path, far = any_ws.files / "sparse", 2**40 + 1
    with open(path, "w+b", buffering=0) as file:
        file.write(b"head")
        os.pwrite(file.fileno(), b"tail", far)
        file.truncate(2 * far)
    assert path.stat().st_size == 2 * far and path.stat().st_blocks < 100
    assert any_ws.inside(f"dd if=sparse bs=1 skip={far} count=4").stdout == "tail"

    with open(path, "rb", buffering=0) as file:
        assert os.pread(file.fileno(), 8, far - 2) == b"\0\0tail\0\0"
        holes = [file.seek(0, os.SEEK_HOLE), file.seek(GIB, os.SEEK_DATA)]
        if any_ws.transport == "agent":
            assert holes[0] < MIB and far - MIB < holes[1] <= far
        else:
            assert holes == [2 * far, GIB]
        with raises_errno(errno.ENXIO):
            file.seek(3 * far, os.SEEK_DATA)


def test_a_full_volume_fails_writes_and_harms_nothing(mount, transport, image):
    demo = mount(f"transport={transport}", image=image).mkdir()
    [volume] = [m["Source"] for m in demo.inspect()["Mounts"] if m["Destination"] == "/workspace"]
    run("mount", "-t", "tmpfs", "-o", "size=256k", "small", volume)
    try:
        demo.write("status", "restart")
        # Data that the container refused must not be taken for anything else.
        data = b"\nmkdir /workspace/run\n" * 20000
        with raises_errno(errno.ENOSPC):
            (demo.files / "large").write_bytes(data)
        with raises_errno(errno.ENOSPC), open(demo.files / "pieces", "wb", buffering=0) as file:
            demo.inside("truncate -s 100k large")
            for _ in range(10):
                file.write(data[:30000])
        demo.inside("cat /dev/zero >>large", check=False)
        for flags in os.O_EXCL, os.O_TRUNC, os.O_APPEND:
            descriptor = os.open(demo.files / "small", os.O_CREAT | os.O_WRONLY | flags)
            with raises_errno(errno.ENOSPC):
                os.write(descriptor, b"x")
            with contextlib.suppress(OSError):
                os.close(descriptor)

        (demo.files / "large").unlink()
        (demo.files / "small").write_text("fits")
        assert demo.inside("ls; cat small").stdout == "pieces\nsmall\nfits"
    finally:
        run("umount", "--lazy", volume)


def test_a_write_arrives_with_nothing_after_it(ws):
    with open(ws.files / "log", "xb", buffering=0) as log:
        for count in range(1, 4):
            log.write(b"line\n")
            wait_for(lambda: ws.inside("cat log").stdout == "line\n" * count)


def test_fallocate(any_ws):
    with open(any_ws.files / "file", "wb") as file:
        os.posix_fallocate(file.fileno(), 4096, MIB)
    size, blocks = map(int, any_ws.inside("stat -c '%s %b' file").stdout.split())
    assert size == MIB + 4096 and blocks * 512 >= MIB


@pytest.mark.parametrize("side", ["host", "container"])
@pytest.mark.parametrize("fate", ["rm file", "mv file moved", "echo new >new; mv new file"])
def test_an_open_file_outlives_its_name(any_ws, side, fate):
    path = any_ws.files / "file"
    path.write_text("first")
    with open(path, "rb", buffering=0) as reader, open(path, "r+b", buffering=0) as writer:
        if side == "host":
            run("sh", "-c", fate, cwd=any_ws.files)
        else:
            any_ws.exec(fate)
        writer.seek(0, os.SEEK_END)
        writer.write(b" second")
        os.fchmod(writer.fileno(), 0o600)
        assert reader.read() == b"first second"
        status = os.fstat(reader.fileno())
        assert (status.st_mode, status.st_nlink) == (0o100600, "moved" in fate)

    expected = {"rm": "", "mv": "./moved:first second\n", "echo": "./file:new\n"}[fate.split()[0]]
    assert any_ws.inside("grep -r '' .", check=False).stdout == expected


def test_mmap(any_ws):
    data = bytearray(noise(300000))
    (any_ws.files / "file").write_bytes(data)
    with open(any_ws.files / "file", "r+b") as file:
        with mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as private:
            assert private[:] == data
            private[:4] = b"lost"
        with mmap.mmap(file.fileno(), 0) as shared:
            shared[4094:4098] = data[4094:4098] = b"sync"
            shared.flush()
            assert digests_inside(any_ws, "file") == [digest(data)]
            shared[-3:] = data[-3:] = b"end"
    assert digests_inside(any_ws, "file") == [digest(data)]


def test_exclusive_creation_has_one_winner(any_ws):
    def claim(name):
        try:
            os.close(os.open(any_ws.files / name, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
        except FileExistsError:
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(claim, ["lock"] * 8)) == 1

    assert not (any_ws.files / "theirs").exists()
    any_ws.inside("echo kept >theirs; ln -s nowhere dangling")
    assert not claim("theirs") and not claim("dangling")
    assert any_ws.inside("cat theirs; ls").stdout.split() == ["kept", "dangling", "lock", "theirs"]


def test_appends_from_both_sides_interleave(any_ws):
    with open(any_ws.files / "log", "ab", buffering=0) as log:
        log.write(b"1")
        any_ws.inside("printf 2 >>log")
        log.write(b"3")
        os.fsync(log.fileno())
        any_ws.inside("printf 4 >>log")
        log.write(b"5")
    assert any_ws.inside("cat log").stdout == (any_ws.files / "log").read_text() == "12345"


def test_a_program_runs_inside_once_it_is_closed(any_ws):
    program = any_ws.files / "busybox"
    program.write_bytes(Path("/bin/busybox").read_bytes())
    program.chmod(0o755)
    assert any_ws.exec("./busybox echo ran") == "ran\n"


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


@pytest.mark.timeout(180)
def test_memory_stays_flat_with_a_2_gib_file(mount):
    # A sanitizer would otherwise keep freed memory back.
    sbx = mount("transport=agent", start=False)
    sbx.env["ASAN_OPTIONS"] += ":quarantine_size_mb=1"
    demo = sbx.start().mkdir()
    processes = demo.engine.docker("top", demo.container, "-o", "pid").stdout.split()[1:]
    [agent] = [pid for pid in processes if "sbxfs-agent" in os.readlink(f"/proc/{pid}/exe")]
    block = noise(MIB)

    def round_trip(size):
        with open(demo.files / "file", "wb", buffering=0) as file:
            for _ in range(size // MIB):
                file.write(block)
        assert demo.inside("stat -c %s file").stdout == f"{size}\n"
        with open(demo.files / "file", "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert all(file.read(MIB) == block for _ in range(size // MIB))
        return peak_memory(sbx.process.pid)

    warm = round_trip(128 * MIB)
    assert round_trip(2 * GIB) - warm < 16 * MIB
    assert peak_memory(agent) < 4 * MIB
