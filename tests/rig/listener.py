"""Usage: listener.py [RESOLVER ANSWER]

Takes TCP and UDP on port 7000 of every address. With arguments, it also serves DNS at RESOLVER,
where every name has the IPv4 address ANSWER. Prints a line once it listens.
"""

import select
import socket
import sys


def answer(query, address):
    end = query.index(0, 12) + 5
    question = query[12:end]
    found = question[-4:-2] == b"\0\1"
    head = query[:2] + b"\x81\x80\0\1\0" + bytes([found]) + bytes(4)
    record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(address)
    return head + question + record * found


tcp = socket.create_server(("::", 7000), family=socket.AF_INET6, dualstack_ipv6=True)
udp = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
udp.bind(("::", 7000))
dns = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
if sys.argv[1:]:
    dns.bind((sys.argv[1], 53))
print("listening", flush=True)

while True:
    for ready in select.select([tcp, udp, dns], [], [])[0]:
        if ready is tcp:
            tcp.accept()[0].close()
        elif ready is udp:
            udp.recv(1)
        else:
            query, client = dns.recvfrom(512)
            dns.sendto(answer(query, sys.argv[2]), client)
