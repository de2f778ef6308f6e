"""Many workspaces under load and faults for a long time. scripts/soak runs it."""
