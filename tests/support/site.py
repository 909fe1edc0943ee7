"""The service in this process, on a clock that the test moves, with no background threads."""

from concurrent.futures import wait
from types import SimpleNamespace

import tomli_w
from sqlalchemy import update

from placement import tokens
from placement.api.app import create_app
from placement.config.load import Config
from placement.db.tables.service import leader
from placement.leader import Term
from placement.service import Service
from placement.store import gaps
from tests.support.api import ADMIN_TOKEN, Api, in_process


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0
        self.sites = []

    def __call__(self):
        return self.now

    def advance(self, seconds):
        """Time passes under a living leader, whose record has no gap for it."""
        since = self.now
        self.now += seconds
        for site in self.sites if seconds else ():
            site.record_time(since, self.now)

    def jump(self, seconds):
        """The clock is set, or time passes with no leader. `site.run("clock")` notices."""
        self.now += seconds


def write_config(path, settings):
    """In one step, since a running service may read the file at any moment."""
    draft = path.with_suffix(".new")
    draft.write_text(tomli_w.dumps(settings))
    draft.replace(path)


class Site:
    def __init__(self, folder, database_url, settings, clock):
        self.clock, self.config_file = clock, folder / "placement.toml"
        self.settings = {"database": database_url, **settings}
        write_config(self.config_file, self.settings)
        self.service = None
        self.restart()

    @property
    def ledger(self):
        return self.service.ledger

    def restart(self):
        """As a new process would: all that was in memory is gone."""
        self.close()
        self.service = Service(Config(self.config_file), self.clock, ADMIN_TOKEN)
        self.app = create_app(self.service)
        self.api = Api(in_process(self.app))
        self.tasks = {task.name: task for task in self.service.tasks()}
        self.term = None
        self.clock.sites.append(self)

    def close(self):
        if self in self.clock.sites:
            self.clock.sites.remove(self)
            self.service.close()

    def record_time(self, since, until):
        """Stand in for the leader's many entries. The revision and the lease stay as they are."""
        with self.ledger.database.write() as connection:
            # The first entry notices any jump before it.
            first = SimpleNamespace(connection=connection, now=since, revision=0)
            gaps.record(first, self.service.config.settings)
            connection.execute(update(leader).values(seen_at=until))

    def configure(self, **settings):
        """Edit the config file under the running service."""
        self.settings |= settings
        write_config(self.config_file, self.settings)

    def run(self, *tasks):
        """Run each of the leader's named duties once."""
        if self.term is None:
            self.term = Term.win(self.ledger, by_force=True)
            self.record_time(self.clock(), self.clock())
        for name in tasks:
            started = self.tasks[name].run(self.term)
            if name == "jobs":  # Each job has its turn in a thread.
                wait(started)

    def as_role(self, role, project="team", name=None):
        with self.ledger.write() as tx:
            secret = tokens.create(
                tx, name or f"{project}-{role}", tokens.Role[role.upper()], project
            )
        return self.api.with_token(secret)
