"""The programs on a user's PATH."""

import os
import shutil

import pytest

from .paths import SBXCTL, SBXFS


@pytest.fixture(scope="session")
def on_path(scratch):
    """An environment in which any user finds sbxfs and sbxctl."""
    directory = scratch / "bin"
    directory.mkdir()
    for program in (SBXFS, SBXCTL):
        shutil.copy(program, directory)
    return {"PATH": f"{directory}:{os.environ['PATH']}", "LANG": "C.UTF-8"}
