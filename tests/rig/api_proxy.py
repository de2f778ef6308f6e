"""Passes plain HTTP under /k8s to the test cluster: api_proxy.py PORT DIR CA TOKEN

It logs each request to DIR/requests. While the file DIR/throttle exists, it answers 429. While
DIR/outdate does, it makes watches start from a version that the server no longer has. While
DIR/stall does, a request whose first line matches the pattern in it waits, and makes DIR/stalled.
"""

import contextlib
import re
import select
import socket
import ssl
import sys
import threading
import time
from pathlib import Path

TOO_MANY = b"HTTP/1.1 429 Too Many\r\nRetry-After: 2\r\nConnection: close\r\n\r\n"


def relay(client, server, directory):
    while True:
        ready = [server] if server.pending() else select.select([client, server], [], [])[0]
        for source in ready:
            try:
                data = source.recv(65536)
            except TimeoutError:  # a TLS record with no data in it
                continue
            if not data:
                return
            if b'"code":410' in data:
                (directory / "gone").touch()
            (server if source is client else client).sendall(data)


def stall(line, directory):
    with contextlib.suppress(FileNotFoundError):
        while re.search((directory / "stall").read_bytes() or b"^$", line):
            (directory / "stalled").touch()
            time.sleep(0.05)


def serve(client, directory, tls, token):
    with client, contextlib.suppress(OSError):
        request = b""
        while b"\r\n\r\n" not in request and (data := client.recv(65536)):
            request += data
        line, _, rest = request.partition(b"\r\n")
        throttled = (directory / "throttle").exists()
        with (directory / "requests").open("ab") as log:
            log.write(b"%f %s\n" % (time.time(), line[:200]))
        if throttled:
            return client.sendall(TOO_MANY)
        stall(line, directory)
        if (directory / "outdate").exists():
            line = re.sub(rb"resourceVersion=[1-9]\d*", b"resourceVersion=1", line)

        head = [line.replace(b" /k8s/", b" /"), b"Authorization: Bearer " + token.encode()]
        head += [] if b"Upgrade:" in rest else [b"Connection: close"]
        connection = socket.create_connection(("127.0.0.1", 6443))
        with tls.wrap_socket(connection, server_hostname="kubernetes") as server:
            server.sendall(b"\r\n".join([*head, rest]))
            server.settimeout(1)
            relay(client, server, directory)


def main(port, directory, authority, token):
    tls = ssl.create_default_context(cafile=authority)
    with socket.create_server(("127.0.0.1", int(port))) as listener:
        while True:
            arguments = listener.accept()[0], Path(directory), tls, token
            threading.Thread(target=serve, args=arguments).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
