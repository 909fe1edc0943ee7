"""What a check needs from outside the checkout. Without it the check is skipped, or fails in CI."""

import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def missing(notice):
    if os.environ.get("CI"):
        pytest.fail(notice, pytrace=False)
    pytest.skip(notice, allow_module_level=True)


def reference(name):
    """The path of reference material. Called on import, it skips the whole importing file."""
    if not (SHARED / name).exists():
        missing(f"../shared/{name} is missing.")
    return SHARED / name
