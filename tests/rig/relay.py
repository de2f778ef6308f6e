"""Relays a loopback port: relay.py PORT TARGET [LIMIT]

TARGET is another loopback port or a Unix socket. A connection stalls after LIMIT bytes of replies.
"""

import contextlib
import math
import socket
import sys
import threading


def copy(source, sink, limit):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            if limit > 0:
                sink.sendall(data)
            limit -= len(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def relay(client, target, limit):
    with client, socket.socket(socket.AF_INET if target.isdigit() else socket.AF_UNIX) as server:
        server.connect(("127.0.0.1", int(target)) if target.isdigit() else target)
        requests = threading.Thread(target=copy, args=(client, server, math.inf))
        requests.start()
        copy(server, client, limit)
        requests.join()


def main(port, target, limit=math.inf):
    with socket.create_server(("127.0.0.1", int(port))) as listener:
        while True:
            client = listener.accept()[0]
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            threading.Thread(target=relay, args=(client, target, float(limit))).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
