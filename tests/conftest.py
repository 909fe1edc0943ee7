"""Fixtures. A test runs on SQLite, or on both databases if it is marked `both_databases`."""

import gc
import os
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from placement.db.schema import open_database
from placement.proxmox import Surveyor
from tests.support.command import run  # noqa: F401
from tests.support.lab import lab, make_lab  # noqa: F401
from tests.support.postgres import Postgres, programs_folder
from tests.support.server import Server
from tests.support.shortcuts import shortcuts  # noqa: F401
from tests.support.site import Clock, Site

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames and metafunc.definition.get_closest_marker(
        "both_databases"
    ):
        metafunc.parametrize("backend", ["sqlite", "postgresql"])


def pytest_collection_finish():
    """Spare the garbage collector from walking through all modules and tests again and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def postgres():
    if programs_folder() is None:
        notice = "PostgreSQL is not installed, so the tests that need it did not run."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(notice)
    with Postgres() as server:
        yield server


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def new_database(backend, request, tmp_path_factory):
    """Makes empty databases, and gives their URLs."""
    server = request.getfixturevalue("postgres") if backend == "postgresql" else None
    with ExitStack() as cleanup:

        def make():
            if server is None:
                return f"sqlite:///{tmp_path_factory.mktemp('db') / 'placement.db'}"
            url = server.new_database()
            cleanup.callback(server.drop_database, url)
            return url

        yield make


@pytest.fixture
def database_url(new_database):
    return new_database()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    """Copying it is quicker than migrating for each test."""
    path = tmp_path_factory.mktemp("migrated") / "placement.db"
    open_database(f"sqlite:///{path}")
    return path


@pytest.fixture
def make_site(tmp_path, database_url, clock, migrated_sqlite):
    """`make_site(**settings)`: the service in this process. The keys are the config file's."""
    with ExitStack() as cleanup:

        def make(**settings):
            file = Path(database_url.removeprefix("sqlite:///"))
            if database_url.startswith("sqlite") and not file.exists():
                shutil.copy(migrated_sqlite, file)
            site = Site(tmp_path, database_url, settings, clock)
            cleanup.callback(site.close)
            return site

        yield make


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def api(site):
    return site.api


@pytest.fixture
def serve(tmp_path, database_url):
    """`serve(settings, workers=2)`: real gunicorn. Calling it twice gives two replicas."""
    with ExitStack() as cleanup:
        yield lambda *args, **options: cleanup.enter_context(
            Server(tmp_path, database_url, *args, **options)
        )


@pytest.fixture(autouse=True)
def few_connections(monkeypatch):
    """Each reading thread costs a TLS handshake, which is as dear as ten calls.

    Real servers and the tests of the survey keep the full number.
    """
    for module in ("sync.round", "doctor.checks"):
        monkeypatch.setattr(f"placement.{module}.Surveyor", partial(Surveyor, parallel=3))
