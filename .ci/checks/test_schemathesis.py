"""Schemathesis, fed by our own OpenAPI document, gets no 5xx from a busy service."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from placement.upkeep import audit
from tests.support import busy


@pytest.mark.both_databases
def test_no_generated_request_gives_a_server_error(make_lab, serve, tmp_path, backend):
    lab = make_lab(4, top=busy.TOP, **busy.CLUSTER)
    busy.fill(lab)
    # The database was filled on the tests' clock, and must not count as stale on the real one.
    server = serve(lab.site.settings | {"cluster": [lab.settings | {"stale_after": "1d"}]})
    headers = ["-H", "X-Auth-Token: admin", "-H", "OpenStack-API-Version: placement 1.39"]
    options = ["--checks=not_a_server_error", "--phases=fuzzing", "--mode=all", "--max-examples=10"]
    options += [
        f"--seed={len(backend)}",
        "--generation-database=none",
        "--suppress-health-check=all",
    ]
    program = Path(sys.executable).with_name("schemathesis")

    done = subprocess.run(
        [program, "run", f"{server.url}/openapi.json", *headers, *options, "--no-color"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout[-6000:]
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 400
    assert audit.faults(lab.site.ledger) == []
