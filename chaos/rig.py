"""An installation to break: its servers, its database and its simulated cluster."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psutil
from sqlalchemy import select

from chaos.clients import Crowd
from chaos.farm import POOLS, Farm
from chaos.journal import Journal, Outcome
from chaos.launcher import DEFECTS_VARIABLE, objections
from chaos.subjects import IP_POOL, LAB, Json
from chaos.waiting import wait_for
from placement.db.schema import open_database
from placement.db.tables.service import leader
from placement.ledger.transactions import Ledger
from placement.simulator import Simulator
from tests.support.lab import cluster_settings, with_nodes
from tests.support.postgres import Postgres
from tests.support.server import Server

SETUPS = {"sqlite": "One instance, SQLite", "postgresql": "Two replicas, PostgreSQL"}
NODES = 4
WORKERS = 2
GUESTS = {10001: "192.0.2.11", 10005: "192.0.2.15"}
"""Made by hand, with VMIDs and addresses from the ranges that claims draw on."""


class Instance(Server):
    def launch(self) -> None:
        arguments = ["serve", "--config", self.config_file, "--bind", f"127.0.0.1:{self.port}"]
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "chaos.launcher", *arguments],
                cwd=Path(__file__).parents[1],
                env=self.environment,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def workers(self) -> list[psutil.Process]:
        children = psutil.Process(self.process.pid).children()
        return [each for each in children if status(each) != psutil.STATUS_ZOMBIE]


@dataclass
class Rig:
    servers: list[Instance]
    postgres: Postgres | None
    sim: Simulator
    """The cluster of the clients, on which the service only keeps books."""
    farm: Farm
    ledger: Ledger
    """The harness's own way into the database."""
    journal: Journal
    crowd: Crowd = field(init=False)

    def workers(self) -> list[psutil.Process]:
        """With the servers and PostgreSQL, the only processes that are ever signalled."""
        return [worker for server in self.servers for worker in server.workers()]

    def leader(self) -> psutil.Process | None:
        with self.ledger.database.read() as connection:
            holder = connection.scalar(select(leader.c.holder)) or ""
        return next((each for each in self.workers() if f":{each.pid}:" in holder), None)

    def objections(self) -> list[tuple[str, str]]:
        with self.ledger.database.read() as connection:
            return [(row.kind, row.detail) for row in connection.execute(select(objections))]

    def log(self) -> str:
        return "".join(server.log for server in self.servers)

    def cluster_health(self, server: Server, cluster: str = LAB) -> Json:
        """Empty if the server cannot tell."""
        answer = self.journal.ask(server.api, "GET", "/healthz")
        return answer.json["clusters"][cluster] if answer and answer.status == 200 else {}

    def wait_until_well(self) -> None:
        """All workers run, every server answers, and a leader has synced since this call."""

        def synced_at(server: Server) -> str | None:
            health = self.cluster_health(server)
            return health["healthy_at"] if health.get("state") == "ok" else None

        for server in self.servers:
            wait_for("a healthy sync", partial(synced_at, server))
        last = self.servers[-1]
        first = wait_for("a healthy sync", lambda: synced_at(last))
        wait_for("another healthy sync", lambda: synced_at(last) not in (None, first))
        wait_for("all workers", lambda: len(self.workers()) == WORKERS * len(self.servers))
        wait_for("a leader", self.leader)

    def wait_for_writes(self, count: int) -> None:
        acknowledged = partial(self.journal.total, Outcome.ACKNOWLEDGED)
        enough = acknowledged() + count
        while (so_far := acknowledged()) < enough:
            wait_for("a write to be acknowledged", lambda: acknowledged() > so_far)


def status(process: psutil.Process) -> str:
    try:
        return str(process.status())
    except psutil.NoSuchProcess:
        return str(psutil.STATUS_ZOMBIE)


@contextmanager
def frozen(*processes: psutil.Process) -> Iterator[None]:
    still = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    try:
        for process in processes:
            process.suspend()
        wait_for("a process to stop", lambda: all(status(each) in still for each in processes))
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@contextmanager
def set_up(setup: str, folder: Path, defects: Sequence[str], journal: Journal) -> Iterator[Rig]:
    cluster = with_nodes(NODES)
    for vmid, address in GUESTS.items():
        cluster.add_guest(vmid, "pve1", config={"ipconfig0": f"ip={address}/24"})
        journal.hold(f"the guest {vmid}", [vmid, address])
    with ExitStack() as stack:
        sim = stack.enter_context(Simulator(cluster, record=False))
        farm = Farm(journal)
        stack.enter_context(farm.sim)
        postgres = stack.enter_context(Postgres(durable=True)) if setup == "postgresql" else None
        url = postgres.new_database() if postgres else f"sqlite:///{folder / 'placement.db'}"
        ledger = Ledger(open_database(url))
        stack.callback(ledger.database.close)
        with ledger.database.write() as connection:
            objections.create(connection)
        count = 2 if postgres else 1
        settings = _settings(sim, farm)
        servers = [Instance(folder, url, settings, workers=WORKERS) for _ in range(count)]
        for server in servers:
            server.environment[DEFECTS_VARIABLE] = " ".join(defects)
            stack.callback(server.stop)
            server.launch()
        yield Rig(servers, postgres, sim, farm, ledger, journal)


def _settings(sim: Simulator, farm: Farm) -> Json:
    """Few VMIDs and addresses, so that each is given out again and again."""
    cluster = cluster_settings(
        sim,
        vmid_range=[10000, 10049],
        vmid_cooldown=0,
        vanish_grace=0,
        sync_interval=1,
        stale_after=10,
        timeout=5,
    )
    pool = {"network": "192.0.2.0/24", "range": ["192.0.2.10", "192.0.2.59"]}
    return {
        "cluster": [cluster, farm.settings()],
        "ip_pools": {IP_POOL: pool | {"clusters": [LAB]}, **POOLS},
    }
