"""A stand-in for the internet and a LAN: one more namespace, joined only to an engine's.

Neither has a route to anywhere else, so the addresses that look public lead nowhere but here.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

from .process import run

PUBLIC = ["11.0.0.2", "2a00:aaaa::2"]
HOST = ["11.0.0.1", "2a00:aaaa::1"]  # the engine's end of the link
RESOLVER = "10.99.0.53"
PRIVATE = [RESOLVER, "192.168.99.2", "100.64.0.2", "fd99::2"]
CONTAINERS = "2a00:aaaa:1::/64"

DOCKER_OPTIONS = ["--dns", RESOLVER, "--ipv6", "--fixed-cidr-v6", CONTAINERS]
PODMAN_OPTIONS = [f'dns_servers = ["{RESOLVER}"]']


@contextlib.contextmanager
def listener(enter, *arguments):
    """Runs listener.py under the command prefix `enter`, and yields its pid."""
    command = [*enter, sys.executable, Path(__file__).with_name("listener.py"), *arguments]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline(), "the listener did not start"
            yield process.pid
        finally:
            process.kill()


def network_of(pid):
    return ["nsenter", f"--net=/proc/{pid}/ns/net"]


def configure(enter, *commands):
    run(*enter, "ip", "-batch", "-", input="".join(f"{command}\n" for command in commands))


def assign(address, device):
    return f"address add {address}{'/64 nodad' if ':' in address else '/24'} dev {device}"


@contextlib.contextmanager
def world(engine):
    """Listens at PUBLIC and PRIVATE, and at every address of the engine's namespace."""
    setup = f'ip link set lo up && ip address add {RESOLVER} dev lo && exec "$@"'
    new_network = ["unshare", "--net", "sh", "-c", setup, "sh"]
    with listener(new_network, RESOLVER, PUBLIC[0]) as pid, listener(engine.enter):
        # Duplicate address detection would keep each new link from IPv6 for a second or two.
        for enter in engine.enter, network_of(pid):
            run(*enter, "sysctl", "net.ipv6.conf.default.accept_dad=0")
        configure(
            engine.enter,
            f"link add uplink type veth peer name downlink netns {pid}",
            "link set uplink up",
            *(assign(address, "uplink") for address in HOST),
            *(f"route add {address} via {PUBLIC[':' in address]}" for address in PRIVATE),
        )
        configure(
            network_of(pid),
            "link set downlink up",
            *(assign(address, "downlink") for address in PUBLIC),
            *(f"address replace {address} dev lo" for address in PRIVATE),
            *(f"route add default via {address}" for address in HOST),
        )
        yield
