"""The cluster on which the service may build and destroy, and the judge of what it does there.

All is judged by the simulator's own guests and tasks, and by what their owners have sent.
"""

import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from chaos.journal import Broken, Journal
from chaos.subjects import Json
from placement.simulator import Simulator
from placement.simulator.model import Guest
from placement.simulator.tasks import Task, Tasks, Work
from tests.support.lab import cluster_settings, with_nodes

FARM = "farm"
"""The cluster, its IP pool, and how the names of its claims begin."""
SCARCE_POOL = "scarce"
ORDINARY_NODES = ("pve1", "pve2", "pve3")
SET_ASIDE_NODE, CONTESTED_NODE = "pve4", "pve5"
OSTEMPLATE = "local:vztmpl/debian-12.tar.zst"
TEMPLATE = 9000
RESIDENTS = (20001, 20002)
"""Made by hand, with VMIDs and addresses from the ranges that claims draw on."""
POOLS = {
    name: {"network": "198.51.100.0/24", "range": span, "clusters": [FARM]}
    for name, span in {
        FARM: ["198.51.100.10", "198.51.100.23"],
        SCARCE_POOL: ["198.51.100.100", "198.51.100.101"],
    }.items()
}
_ADDRESS = re.compile(r"\bip=([\d.]+)/")
_CLAIM = re.compile(rf"for ({FARM}-\w+-\d+)")


class _WatchedTasks(Tasks):
    """A task's start is where a call takes effect, under the cluster's lock."""

    def __init__(self, watch: Callable[[str, int], None]) -> None:
        super().__init__(time.time)
        self._watch = watch

    def start(self, node: str, type: str, vmid: int, user: str, work: Work) -> Task:
        self._watch(type, vmid)
        return super().start(node, type, vmid, user, work)


class Farm:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.cluster = cluster = with_nodes(5, name=FARM)
        for node in cluster.nodes.values():
            node.boot_seconds = 2
        cluster.add_storage("ceph", 10_000, shared=True)
        cluster.add_file(OSTEMPLATE)
        cluster.grant("/nodes", "Sys.PowerMgmt")
        cloud_init = {"ide2": "ceph:cloudinit"}
        cluster.add_guest(
            TEMPLATE, SET_ASIDE_NODE, storage="ceph", template=True, config=cloud_init
        )
        configured = {"ipconfig0": "ip=198.51.100.10/24"}
        cluster.add_guest(RESIDENTS[0], "pve1", storage="ceph", config=configured)
        leased = cluster.add_guest(RESIDENTS[1], "pve2", "lxc", storage="ceph")
        leased.addresses = ["198.51.100.12/24"]
        cluster.task_seconds = 0.4  # So that faults find tasks under way.
        cluster.tasks = _WatchedTasks(self._judge_task)
        self.sim = Simulator(cluster, record=False)
        self.consent_from: dict[str, float] = {}
        """By claim: from when its guest may be stopped and destroyed."""
        self.unfinished: set[str] = set()
        """The claims whose owners have not been told `bound`, so that a build may be undone."""
        self.failing_until = 0.0
        self.maintenance = threading.Lock()
        self.restores = 0
        self.is_restoring = False

    def settings(self) -> Json:
        return cluster_settings(  # type: ignore[no-any-return]
            self.sim,
            vmid_range=[20000, 20039],
            vmid_cooldown=0,
            vanish_grace=2,
            sync_interval=2,
            stale_after=20,
            timeout=5,
            default_storage="ceph",
            **{f"allow_{each}": True for each in ("create", "destroy", "migrate", "reboot")},
        )

    @contextmanager
    def failing(self) -> Iterator[None]:
        """While Proxmox refuses work, even the undoing of a build may fail."""
        self.failing_until = math.inf
        try:
            yield
        finally:
            self.failing_until = time.time() + self.cluster.task_seconds

    @contextmanager
    def restoring(self) -> Iterator[None]:
        self.is_restoring = True
        try:
            yield
        finally:
            self.restores += 1
            self.is_restoring = False

    def guests_of(self, prefix: str) -> list[Guest]:
        """Those built for the claims whose names begin so."""
        with self.cluster.lock:
            return [g for g in self.cluster.guests.values() if claim_of(g).startswith(prefix)]

    def judge_address(self, address: str, claim: str) -> None:
        with self.cluster.lock:
            for guest in self.cluster.guests.values():
                if address in _addresses(guest) and claim_of(guest) != claim:
                    detail = f"{claim} got {address}, which {described(guest)} uses."
                    self._journal.report(Broken.ADDRESS, detail)

    def judge_reboots(self) -> None:
        for reboot in list(self.cluster.reboots):
            if reboot.interrupted:
                detail = f"{reboot.node} was rebooted under the guests {reboot.interrupted}."
                self._journal.report(Broken.CONSENT, detail)

    def _judge_task(self, type: str, vmid: int) -> None:
        if (guest := self.cluster.guests.get(vmid)) is None:
            return
        claim = claim_of(guest)
        if type.endswith(("shutdown", "stop", "destroy")):
            is_due = self.consent_from.get(claim, math.inf) <= time.time()
            if not (is_due or claim in self.unfinished):
                self._journal.report(Broken.CONSENT, f"{type} hit {described(guest)}.")
        elif type.endswith("start") and claim in self.unfinished:
            # A claim that was queued got its address in no reply.
            for address in _addresses(guest):
                self.judge_address(address, claim)


def claim_of(guest: Guest) -> str:
    """Empty unless the service built it. Its owner put the name into its description."""
    found = _CLAIM.search(str(guest.config.get("description", "")))
    return found[1] if found else ""


def described(guest: Guest) -> str:
    return f"the guest {guest.vmid} of {claim_of(guest) or 'no claim'}"


def _addresses(guest: Guest) -> set[str]:
    nics = " ".join(str(guest.config.get(key, "")) for key in ("net0", "ipconfig0"))
    return {*_ADDRESS.findall(nics), *(each.partition("/")[0] for each in guest.addresses)}
