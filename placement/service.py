"""One installation, put together: its settings, its ledger, its admin and its periodic tasks."""

import gc
import hmac
import logging
import os
import time
from pathlib import Path

from placement import hosts, tokens
from placement.claims import leases
from placement.config.load import Config
from placement.connections import Connections
from placement.db.schema import open_database
from placement.db.sqlite import SQLite
from placement.errors import SetupError
from placement.files import write_private
from placement.leader import Chore, PeriodicTask
from placement.ledger.transactions import Ledger
from placement.operations.tasks import tasks as operations_tasks
from placement.store import replicas
from placement.sync.syncer import Syncer
from placement.tokens import ADMIN_PROJECT, Caller, Role
from placement.turns import OneAtATime
from placement.units import Clock

log = logging.getLogger(__name__)

ADMIN_TOKEN_VARIABLE = "PLACEMENT_ADMIN_TOKEN"
SHORTEST_EXPOSED_TOKEN = 16
_ADMIN = Caller("admin", Role.ADMIN, ADMIN_PROJECT)


class Service:
    def __init__(self, config: Config, clock: Clock = time.time, admin_token: str = "") -> None:
        # By default, a sync round's short-lived records set off full collections again and again.
        gc.set_threshold(50_000)
        self.config = config
        self.ledger = Ledger(open_database(config.settings.database_url), clock)
        self._gate = tokens.Gate(self.ledger.database, clock)
        self.heavy_work = OneAtATime()
        self.connections = Connections()
        self.syncer = Syncer(config, self.connections)
        self._admin_digest = admin_token and tokens.digest(admin_token)

    @classmethod
    def for_serving(cls, config: Config) -> "Service":
        """Build the service for serving, and make sure that there is an admin token."""
        admin_token = os.environ.get(ADMIN_TOKEN_VARIABLE, "").strip()
        exposed = not is_loopback(config.settings.bind)
        if exposed and 0 < len(admin_token) < SHORTEST_EXPOSED_TOKEN:
            raise SetupError(
                f"{ADMIN_TOKEN_VARIABLE} must have at least {SHORTEST_EXPOSED_TOKEN} characters "
                "when the service listens beyond loopback."
            )
        service = cls(config, admin_token=admin_token)
        if not admin_token:
            service._make_first_token()
        return service

    def close(self) -> None:
        self.syncer.close()
        self._gate.close()
        self._gate = tokens.Gate(self.ledger.database, self.ledger.clock)  # It stays usable.
        self.ledger.database.close()

    def identify(self, secret: str) -> Caller | None:
        if self._admin_digest and hmac.compare_digest(tokens.digest(secret), self._admin_digest):
            return _ADMIN
        return self._gate.identify(secret)

    def digests_of(self, name: str) -> list[tuple[Caller, str]]:
        """Return the digests of the live tokens with this name.

        A stored one may share it with the environment's.
        """
        given = [(_ADMIN, self._admin_digest)] if self._admin_digest and name == _ADMIN.name else []
        with self.ledger.database.read() as connection:
            return given + tokens.digests_of(connection, name, self.ledger.clock())

    def tasks(self) -> list[PeriodicTask]:
        """List what the leader does in the background."""
        return [
            *self.syncer.tasks(),
            PeriodicTask("leases", 1.0, lambda term: leases.lapse_unmanaged(term.ledger)),
            *operations_tasks(self.config, self.connections),
        ]

    def chores(self) -> list[Chore]:
        def announce() -> None:
            replicas.announce(self.ledger, self.config.settings)

        return [Chore("replica", replicas.INTERVAL, announce)]

    @property
    def admin_token_file(self) -> Path:
        backend = self.ledger.database.backend
        folder = (
            backend.path.parent
            if isinstance(backend, SQLite)
            else self.config.settings.state_folder
        )
        return folder / "admin.token"

    def _make_first_token(self) -> None:
        path = self.admin_token_file
        with self.ledger.write() as tx:
            if any(token.role == str(Role.ADMIN) for token in tokens.list_all(tx.connection)):
                return
            # The file comes first: a token that nobody can read must not be committed.
            secret = tokens.create(tx, "first-admin", Role.ADMIN, ADMIN_PROJECT)
            write_private(path, f"{secret}\n".encode())
        log.warning("Made an admin token. It is in %s", path)


def is_loopback(bind: str) -> bool:
    return hosts.is_loopback(bind.rpartition(":")[0])
