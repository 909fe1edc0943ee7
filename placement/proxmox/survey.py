"""Reads a whole cluster, round after round, asking again only for what may have changed."""

import time
from collections.abc import Callable, Collection, Iterable

from placement.proxmox.config_cache import ConfigCache
from placement.proxmox.connection import Connection
from placement.proxmox.errors import ProxmoxError
from placement.proxmox.facts import Facts
from placement.proxmox.guest_addresses import GuestAddresses
from placement.proxmox.listing import Lister, problem
from placement.proxmox.reader import Reader
from placement.proxmox.round import Round
from placement.proxmox.task_history import TaskHistory
from placement.proxmox.view import ClusterView


class Surveyor:
    """Keep one for each cluster, and survey from one thread at a time.

    `nodes` limits the nodes in the view; the guests of all nodes stay in it. At most `parallel`
    calls run at once, and a node that is silent for `deadline` seconds counts as hanging. What
    gives no sign of a change (networks, volumes, configs, guests' own addresses) is read again
    once it is `max_age` seconds old by `clock`, of guests at no more than `rotation` a round.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        nodes: Collection[str] | None = None,
        parallel: int = 16,
        deadline: float = 3.0,
        max_age: float = 60.0,
        rotation: int = 100,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._only = None if nodes is None else frozenset(nodes)
        self._clock = clock
        self._lister = Lister(connection)
        self._reader = Reader(parallel, deadline)
        self._facts = Facts(connection, self._reader, max_age)
        self._configs = ConfigCache(rotation, max_age)
        self._history = TaskHistory()
        self._reports = GuestAddresses(connection, self._reader, deadline, rotation, max_age)

    def survey(self, *, expected: Iterable[int] = (), patient: bool = False) -> ClusterView:
        """Read the cluster. A fault of it gives an unhealthy or empty view, and never raises.

        `expected` are the VMIDs of guests that the caller has seen before: after a restart, only
        they let us tell a guest that was deleted from one that an ACL now hides. A `patient` survey
        takes the time to ask all guests that were never asked for their addresses.
        """
        now = self._clock()
        try:
            listing = self._lister.list(expected)
            round_ = Round(
                listing, self._facts, self._configs, self._reports, self._history, self._only, now
            )
            return round_.run(patient=patient)
        except ProxmoxError as error:
            return ClusterView(now, (problem(error),))

    def close(self) -> None:
        self._reader.close()
