"""Random reads, writes, mappings and changes of size, against a model: see tools/exerciser.c."""

import os

import pytest

from rig import BUILD, run

STEPS = int(os.environ.get("SBXFS_EXERCISER_STEPS", 4000))
SECONDS = 60 + STEPS // 100


def exercise(ws, seed, steps):
    volume = next(m for m in ws.inspect()["Mounts"] if m["Destination"] == "/workspace")
    arguments = [ws.files / "file", seed, steps, f"{volume['Source']}/file"]
    return run(BUILD / "tests/tools/exerciser", *arguments, timeout=SECONDS).stdout


@pytest.mark.timeout(SECONDS)
def test_a_file_follows_its_model(ws):
    assert exercise(ws, 1, STEPS) == ""


def test_it_does_on_the_shell_transport(shared):
    assert "no hole can be punched" in exercise(shared("transport=shell"), 2, 150)
