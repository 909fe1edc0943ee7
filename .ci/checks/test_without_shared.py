"""A clone that has no ../shared beside it."""

import os
import shutil
import sys

import pytest
from example_tools import CHECKOUT, run_program


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(CHECKOUT / ".ci", tmp_path / "clone/.ci")
    return tmp_path / "clone"


@pytest.mark.parametrize(("ci", "status", "outcome"), [("", 0, "SKIPPED"), ("true", 2, "ERROR")])
def test_the_checks_that_need_it_are_skipped_except_in_ci(clone, ci, status, outcome):
    environment = os.environ | {"CI": ci, "PYTHONPATH": str(CHECKOUT)}
    command = [sys.executable, "-m", "pytest", "--collect-only", "-qra", ".ci/checks"]
    output = run_program(*command, status=status, cwd=clone, env=environment)
    assert outcome in output
    assert "../shared/peer is missing." in output
    assert "../shared/proxmox/api-schema.json is missing." in output


def test_ci_fails_before_it_installs_anything(clone):
    output = run_program(clone / ".ci/run", status=1, env=os.environ | {"CI": "true"})
    assert "nothing may be skipped" in output
    assert not (clone / ".venv").exists()
