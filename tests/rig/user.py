"""Someone who is not root."""

import contextlib
import fcntl
import grp
import os
import stat

USER = "games"  # every Debian and Ubuntu has this account and group, and nothing runs as it


def as_user(user):
    """The words to put before a command so that `user` runs it; none for None."""
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []


@contextlib.contextmanager
def user_may_mount():
    """Without udev, /dev/fuse is root's alone. Lends it to USER until the last session ends."""
    private, lent = (0, 0o600), (grp.getgrnam(USER).gr_gid, 0o660)

    def change(old, new):
        status = os.fstat(device.fileno())
        if (status.st_gid, stat.S_IMODE(status.st_mode)) == old:
            os.fchown(device.fileno(), -1, new[0])
            os.fchmod(device.fileno(), new[1])

    with open("/dev/fuse", "rb", buffering=0) as device:
        fcntl.flock(device, fcntl.LOCK_SH)
        change(private, lent)
        try:
            yield
        finally:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(device, fcntl.LOCK_EX | fcntl.LOCK_NB)
                change(lent, private)
