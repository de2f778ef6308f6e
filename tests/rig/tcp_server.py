"""A TCP server in a workspace of the DEBIAN image, which has perl."""

import contextlib

from .process import wait_for

PROGRAM = r"""
use IO::Socket::IP;
my ($host, $port, $handler) = @ARGV;
my $server = IO::Socket::IP->new(LocalHost => $host, LocalPort => $port, Listen => 512,
    ReuseAddr => 1) or die $@;
$SIG{CHLD} = 'IGNORE';
syswrite STDOUT, "ready\n";
while (1) {
    our $peer = $server->accept or next;
    close($peer), next if fork;
    eval $handler;
    exit;
}
"""

# Handlers: perl that serves $peer, in a process of its own.
ECHO = "syswrite $peer, $_ while sysread $peer, $_, 1 << 17"


@contextlib.contextmanager
def tcp_server(workspace, port, handler=ECHO, host="127.0.0.1"):
    """Runs as a job for the block, once it listens."""
    job = f"jobs/server-{port}"
    (workspace / job).mkdir()
    workspace.write(f"{job}/exec", f"perl - {host} {port} '{handler}' <<'END'{PROGRAM}END")
    try:
        wait_for(lambda: workspace.read(f"{job}/stdout") or workspace.read(f"{job}/exit"))
        assert workspace.read(f"{job}/stdout") == "ready", workspace.read(f"{job}/stderr")
        yield
    finally:
        (workspace / job).rmdir()
