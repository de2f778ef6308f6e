"""The table of results, printed line by line as Markdown."""

import math
from dataclasses import dataclass

COLUMNS = {"work": 42, "local": 9, "sshfs": 9, "docker": 9, "sbxfs": 9, "ratio": 7, "target": 19}


def seconds(value):
    if value == math.inf:
        return "stale"
    if value < 0.0001:
        return f"{value * 1e6:.1f} µs"
    return f"{value:.2f} s" if value >= 0.9995 else f"{value * 1000:.3g} ms"


def megabytes(value):
    return f"{value / 1e6:.1f} MB"


@dataclass
class Line:
    """`figures` maps a column to a figure, or to None if the work failed there."""

    work: str
    figures: dict
    faster: float = None  # the target: this many times faster than sshfs or docker
    under: float = None  # the target: below this figure
    unit: callable = seconds

    @property
    def ratio(self):
        rival = self.figures.get("sshfs") or self.figures.get("docker")
        ours = self.figures.get("sbxfs")
        return rival / ours if rival and ours and math.inf not in (rival, ours) else None

    @property
    def target(self):
        ours = self.figures.get("sbxfs")
        if self.under is not None and ours is not None:
            return f"< {self.unit(self.under)}: {'met' if ours < self.under else 'MISSED'}"
        if self.faster and self.ratio:
            return f"{self.faster}x: {'met' if self.ratio >= self.faster else 'MISSED'}"
        return ""


def print_cells(cells):
    padded = (cells.get(column, "").ljust(width) for column, width in COLUMNS.items())
    print("|", " | ".join(padded), "|", flush=True)


def print_heading():
    print_cells({column: column for column in COLUMNS})
    print_cells({column: "-" * width for column, width in COLUMNS.items()})


def print_line(line):
    cells = {
        column: "failed" if figure is None else line.unit(figure)
        for column, figure in line.figures.items()
    }
    ratio = f"{line.ratio:.1f}x" if line.ratio else ""
    print_cells({"work": line.work, **cells, "ratio": ratio, "target": line.target})
