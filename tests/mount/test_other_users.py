"""With allow_other, another user can do only what the modes allow."""

import errno
import os
import pwd
import re

import pytest

from rig import USER, as_user, raises_errno, run

SETUP = """
mkdir private open sticky sticky/theirs; chmod 700 private; chmod 777 open; chmod 1777 sticky
for f in private/f readable secret shared sticky/f; do echo text > $f; done
chmod 600 secret; chmod 666 shared private/f sticky/f; git init -q open/repository
"""


@pytest.fixture
def other(request, shared):
    """Runs a script in workspace/ as another user, after the owner has filled the caches."""
    ws = shared(getattr(request, "param", "allow_other"))
    ws.exec(SETUP)
    run("grep", "-rq", "nothing like this", ws.files, check=False)

    def attempt(script, user=USER):
        prefix = as_user(user) if user == USER else ["setpriv", f"--reuid={user}"]
        return run(*prefix, "sh", "-c", f"cd {ws.files} && {script}", check=False)

    attempt.ws = ws
    return attempt


def test_what_modes_allow_works(other):
    for script in (
        "cat readable && ls && test -r readable && ! test -w readable",
        "echo more >> shared && touch shared && truncate -s 1 shared",
        "echo new > open/f && chmod 600 open/f && cat open/f && mv open/f sticky/g && rm sticky/g",
        "mkdir -m 700 open/d && ln -s x open/d/l && echo x > open/d/f",
    ):
        assert other(script).returncode == 0, script
    uid = str(pwd.getpwnam(USER).pw_uid)
    assert other.ws.inside("stat -c %u open/d open/d/l open/d/f").stdout.split() == [uid] * 3


def test_what_modes_forbid_fails_and_changes_nothing(other):
    describe = "find . -printf '%p %m %U %G %s %T@\\n' | sort"
    before = other.ws.inside(describe).stdout
    for script in (
        *("cat secret", "cat private/f", "stat private/f", "ls private", "cd private"),
        *("echo x >> readable", "truncate -s 0 readable", "touch readable", "touch -d @1 shared"),
        *("echo x > new", "mkdir new", "ln -s x new", "ln shared new", "mv shared open"),
        *("rm -f shared", "rm -f sticky/f", "rmdir sticky/theirs", "mv sticky/f open"),
        *("chmod 777 shared", f"chown {USER} shared", f"chgrp {USER} shared"),
        *("echo true > ../exec", "echo stop > ../status", "echo gc > ../../.ctl"),
        *("echo A=b > ../env", "echo 1h > ../expires", "mkdir ../jobs/j", "mkdir ../../new"),
    ):
        result = other(script)
        assert re.search("denied|not permitted|can't cd to private", result.stderr), script
        assert result.returncode != 0, script
    assert other.ws.inside(describe).stdout == before


def test_closing_a_directory_shuts_out_what_was_cached(other):
    assert other("cat sticky/f").returncode == 0
    (other.ws.files / "sticky").chmod(0o700)
    other.ws.exec("chmod 700 open")
    assert "denied" in other("cat sticky/f").stderr
    assert "denied" in other("stat open/repository").stderr


def test_a_guarded_entry_is_not_really_nobodys(other):
    assert (other.ws.files / "open" / "repository" / ".git").stat().st_uid == 65534
    assert "denied" in other("touch open/repository/.git/x", user=65534).stderr


def test_a_write_clears_set_id_bits(other):
    (other.ws.files / "shared").chmod(0o6777)
    assert other("echo x >> shared").returncode == 0
    assert other.ws.inside("stat -c %a shared").stdout == "777\n"


@pytest.mark.parametrize("other", ["allow_other", "allow_other,trust"], indirect=True)
def test_a_fifo_is_held_to_its_mode(other):
    other.ws.exec("mkfifo -m 644 closed; mkfifo -m 666 common")
    run("ls", "-l", other.ws.files)
    assert "denied" in other("exec 3<> closed").stderr
    assert other("exec 3<> common").returncode == 0


@pytest.mark.parametrize("other", ["allow_other,trust"], indirect=True)
def test_with_trust_a_directory_closes_at_once(other):
    directory = other.ws.files / "sticky"
    inner = directory / "f"
    for _ in range(200):
        directory.chmod(0o755)
        inner.read_text()
        directory.chmod(0o700)
        os.seteuid(pwd.getpwnam(USER).pw_uid)
        try:
            with raises_errno(errno.EACCES):
                inner.read_text()
        finally:
            os.seteuid(0)
