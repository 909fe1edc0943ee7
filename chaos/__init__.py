"""Drives real servers through faults, and checks that they keep their word. See docs/faults.md."""
