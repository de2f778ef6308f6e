"""Running programs, and waiting for conditions."""

import contextlib
import errno
import shlex
import subprocess
import time


def run(*command, check=True, timeout=60, **options):
    """subprocess.run, with output captured as text (unless text=False) and a time limit.

    With `check`, a non-zero exit fails the test and shows the output.
    """
    command = [str(word) for word in command]
    if options.setdefault("text", True):
        options.setdefault("errors", "surrogateescape")
    if options.get("input") is None:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("stdout", subprocess.PIPE)
    options.setdefault("stderr", subprocess.PIPE)
    result = subprocess.run(command, timeout=timeout, **options)
    if check and result.returncode != 0:
        raise AssertionError(
            f"{shlex.join(command)} ended with {result.returncode}\n{result.stdout}{result.stderr}"
        )
    return result


def wait_for(condition, what=None, timeout=20):
    """Returns the first true value of condition(), or fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or 'a condition'}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


@contextlib.contextmanager
def raises_errno(*numbers):
    """Expects the block to raise an OSError with one of these errno values."""
    expected = " or ".join(errno.errorcode[number] for number in numbers)
    try:
        yield
    except OSError as error:
        if error.errno not in numbers:
            raise AssertionError(f"expected {expected}, got {error}") from error
    else:
        raise AssertionError(f"expected {expected}, but nothing failed")
