"""The command, run in this process."""

import logging
import sys
from types import SimpleNamespace

import pytest

from placement.cli.main import main


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """`run("tokens", "list")` gives its `status`, `out` and `err`."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("CONFIG", "DATABASE", "URL", "TOKEN", "ADMIN_TOKEN"):
        monkeypatch.delenv(f"PLACEMENT_{name}", raising=False)
    # The command sets up logging for the whole process.
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    level = logging.getLogger("placement").level

    def run_command(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["pve-placement", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code or 0, out=printed.out, err=printed.err)

    yield run_command
    logging.getLogger("placement").setLevel(level)
