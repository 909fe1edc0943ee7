"""When each cluster's rounds run. Each has its own thread, so one that hangs delays no other."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from placement.config.cluster import ClusterSettings
from placement.config.load import Config
from placement.connections import Connections
from placement.leader import PeriodicTask, Term, guarded
from placement.store.clusters import Cluster
from placement.sync import closing
from placement.sync.round import Rounds

TICK = 0.1


@dataclass
class _Lane:
    rounds: Rounds
    busy: threading.Lock = field(default_factory=threading.Lock)
    begun_at: float = 0.0
    begun_with: tuple[Term, ClusterSettings] | None = None

    def run(self, term: Term, settings: ClusterSettings) -> Cluster:
        with self.busy:
            return self.rounds.run(term.ledger, settings)


class Syncer:
    def __init__(self, config: Config, connections: Connections) -> None:
        self._config, self._connections = config, connections
        self._lanes: dict[str, _Lane] = {}

    def tasks(self) -> list[PeriodicTask]:
        def close_removed(term: Term) -> None:
            closing.close_unconfigured(term.ledger, self._config.settings)

        return [
            PeriodicTask("sync", TICK, self._start_due),
            PeriodicTask("removed clusters", 2.0, close_removed),
        ]

    def run_once(self, term: Term) -> list[Cluster]:
        """One round on every cluster, side by side. Returns when all have ended."""
        clusters = self._config.settings.clusters
        with ThreadPoolExecutor(len(clusters) or 1) as pool:
            rounds = [pool.submit(self._lane(each.name).run, term, each) for each in clusters]
            return [each.result() for each in rounds]

    def close(self) -> None:
        while self._lanes:
            self._lanes.popitem()[1].rounds.close()

    def _lane(self, name: str) -> _Lane:
        if name not in self._lanes:
            self._lanes[name] = _Lane(Rounds(self._config, self._connections))
        return self._lanes[name]

    def _start_due(self, term: Term) -> None:
        configured, now = self._config.settings.cluster, time.monotonic()
        for name in self._lanes.keys() - configured.keys():
            if not self._lanes[name].busy.locked():
                self._lanes.pop(name).rounds.close()
        for name, settings in configured.items():
            lane = self._lane(name)
            news = lane.begun_with != (term, settings)
            if not lane.busy.locked() and (news or now - lane.begun_at >= settings.sync_interval):
                lane.begun_at, lane.begun_with = now, (term, settings)
                work = f"sync of {name}", lane.run, term, settings
                threading.Thread(target=guarded, args=work, name=work[0], daemon=True).start()
