"""The benchmark, which scripts/bench runs."""
