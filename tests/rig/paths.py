"""Where the project and its build are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SBXFS_BUILD", ROOT / "build")).resolve()
SBXFS = BUILD / "fs" / "sbxfs"
SBXCTL = BUILD / "ctl" / "cli" / "sbxctl"
