"""The manual pages and the completions, which are both drawn from --help."""

import json
import os
import pty
import re
import subprocess

import pytest

from rig import BUILD, BUSYBOX, ROOT, run

pytestmark = pytest.mark.packaging

COMPLETIONS = ROOT / "data" / "completions"


def manual(name):
    env = {"MANWIDTH": "80", "LANG": "C.UTF-8"}
    result = run("man", "--warnings", "--local-file", BUILD / "data" / f"{name}.1", env=env)
    assert result.stderr == ""
    return result.stdout


@pytest.fixture
def demo(shared):
    return shared(image=BUSYBOX)


def test_sbxfs_1_has_every_setting_and_control_file(demo):
    page = manual("sbxfs")
    for setting in json.loads((demo.mount / ".ctl").read_text()):
        assert re.search(rf"^ +{setting}[= \n]", page, re.M), setting
    for name in os.listdir(demo.path):
        assert f"name/{name}" in page


def test_sbxctl_1_has_every_command_and_option(on_path):
    page = manual("sbxctl")
    commands = re.findall(r"^  ([a-z]+) ", run("sbxctl", "--help", env=on_path).stdout, re.M)
    assert "run" in commands
    for command in commands:
        text = run("sbxctl", command, "--help", env=on_path).stdout.removeprefix("Usage:")
        for word in text.replace("`", "").split():
            assert word in page or word.startswith("Example"), (command, word)


def press_tab(shell, setup, lines, env):
    """Types each line and a tab into an interactive shell. Returns what the lines became."""
    keys = "".join(f"{line}\t\x01echo >>$HOME/lines \n" for line in lines)
    terminal, shells_side = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], shells_side)
    env = {**env, "TERM": "xterm"}
    with subprocess.Popen(["setsid", "--ctty", *shell], env=env, cwd=env["HOME"], **streams):
        os.close(shells_side)
        os.write(terminal, f"{setup}\n{keys}exit\n".encode())
        with pytest.raises(OSError):  # EIO, once the shell has ended
            while True:
                print(os.read(terminal, 4096).decode(errors="replace"), end="")
    os.close(terminal)
    with open(f"{env['HOME']}/lines") as completed:
        return completed.read().splitlines()


def bash(lines, env):
    setup = ". /usr/share/bash-completion/bash_completion"
    env = {**env, "BASH_COMPLETION_USER_DIR": env["HOME"]}
    os.symlink(COMPLETIONS / "bash", f"{env['HOME']}/completions")
    return press_tab(["bash", "--norc"], setup, lines, env)


def zsh(lines, env):
    setup = f"fpath=({COMPLETIONS}/zsh $fpath); autoload compinit; compinit -uD; bindkey -e"
    return press_tab(["zsh", "--no-rcs"], setup, lines, env)


def fish(lines, env):
    script = f"""
        set -p fish_complete_path {COMPLETIONS}/fish
        for line in $argv
            echo (string replace -r ' [^ ]*$' '' -- $line) (complete -C $line | cut -f1)
        end
    """
    result = run("fish", "-c", script, *lines, env=env, cwd=env["HOME"])
    assert result.stderr == ""
    return result.stdout.splitlines()


@pytest.mark.parametrize("shell", [bash, zsh, fish])
def test_completion(shell, demo, on_path, tmp_path):
    (tmp_path / "mount").symlink_to(demo.mount.path)
    (tmp_path / "source.c").touch()
    expected = [
        "sbxctl doc|tor",
        "sbxctl ls --js|on",
        "sbxctl ls -m mou|nt",
        "sbxctl run -m mount -w sh|ared",
        "sbxctl shell --mount mount --workspace sh|ared",
        "sbxctl rm -m mount other sh|ared",
        "sbxctl logs --mount=mount -f sh|ared",
        "sbxctl run -w shared cat sou|rce.c",
        "sbxctl cp -r sou|rce.c",
        "sbxctl new demo memo|ry=",
        "sbxctl doctor -o deploy|ment=",
        "sbxfs -o cpu=2,sleep_a|fter=",
        "sbxfs -f mou|nt",
    ]
    typed = [line.partition("|")[0] for line in expected]
    completed = shell(typed, {**on_path, "HOME": str(tmp_path)})
    assert [line.rstrip("/") for line in completed] == [line.replace("|", "") for line in expected]
