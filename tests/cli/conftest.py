"""The command in this process, talking over a socket to a synced, simulated cluster."""

import json
import shlex

import pytest

from tests.client.conftest import Wire
from tests.support.api import ADMIN_TOKEN


@pytest.fixture
def lab(make_lab):
    lab = make_lab(
        pools={"gold": ["pve2", "pve3"], "bulk-1": ["pve1"]},
        allow_create=True,
        allow_destroy=True,
        allow_migrate=True,
        top={"ip_pools": {"prod": {"network": "192.0.2.0/24", "gateway": "192.0.2.1"}}},
    )
    lab.sync()
    return lab


@pytest.fixture
def wire(lab):
    with Wire(lab.site.app) as wire:
        yield wire


@pytest.fixture
def cli(run, wire, monkeypatch):
    """`cli("claim web --cpus 2", *more)`, as the admin. `cli.json(...)` must succeed."""
    monkeypatch.setenv("PLACEMENT_URL", wire.url)
    monkeypatch.setenv("PLACEMENT_TOKEN", ADMIN_TOKEN)
    monkeypatch.setenv("no_proxy", "")  # The command sets it.
    monkeypatch.delenv("COLUMNS", raising=False)

    def cli(line, *more):
        return run(*shlex.split(line), *more)

    def as_json(line, *more):
        ended = cli(line, *more, "--format", "json")
        assert ended.status == 0, ended.err
        return json.loads(ended.out)

    cli.json = as_json
    return cli


@pytest.fixture
def leader(lab, wire):
    """`leader(rounds)`: so many of the next GETs find that the leader has worked meanwhile."""

    def work(_):
        lab.sync(after=5)
        lab.site.run("queue", "jobs")

    return lambda rounds=60: wire.before("GET", work, rounds)
