"""Work that takes jobs on Proxmox. Each kind has a tenant, who does it again and again."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from random import Random

from chaos.farm import (
    CONTESTED_NODE,
    FARM,
    ORDINARY_NODES,
    RESIDENTS,
    SCARCE_POOL,
    SET_ASIDE_NODE,
)
from chaos.journal import Broken
from chaos.rig import Rig
from chaos.tenant import POLL, SIZE, GivenUp, Tenant
from chaos.waiting import Interrupted, Stuck, wait_for

MAX_AGE = 5
LINGER = 2.5
"""Longer than the leader's slowest look at claims, so that a wrong destroy would have begun."""
ATTEMPTS = 10
_ROLL = f"/clusters/{FARM}/roll"


def destroy(tenant: Tenant) -> None:
    tenant.destroy(tenant.build())


def cancel(tenant: Tenant) -> None:
    """Deleted during its build."""
    tenant.order(name := tenant.new_name())
    time.sleep(tenant.rng.uniform(0, 1))
    tenant.destroy(name)


def release(tenant: Tenant) -> None:
    """The guest stays, and keeps its address."""
    tenant.released.add(name := tenant.build())
    tenant.must("DELETE", f"/claims/{name}")
    tenant.until(f"the release of {name}", lambda: not tenant.status(name))
    time.sleep(LINGER)


def expire(tenant: Tenant) -> None:
    name = tenant.new_name()
    tenant.farm.consent_from[name] = time.time() + MAX_AGE
    tenant.order(name, max_age=f"{MAX_AGE}s")
    tenant.await_build(name)

    def is_gone() -> bool:
        status = tenant.status(name)
        if status and status["state"] == "bound" and status["message"]:
            raise GivenUp  # Proxmox failed the destroy, and the next try is in an hour.
        return not status

    tenant.until(f"{name} to expire", is_gone)


def preempt(tenant: Tenant) -> None:
    """For room or for an address, of which there is enough for two.

    The bystander has the lowest priority, but has not consented.
    """
    large = {"resources": SIZE | {"MEMORY_MB": "26G", "DISK_GB": 8}}
    wants = tenant.rng.choice([large, {"ip_pool": SCARCE_POOL}]) | {"nodes": [CONTESTED_NODE]}
    bystander, victim = tenant.new_name(), tenant.new_name()
    tenant.order(bystander, priority=-2, **wants)
    tenant.order(victim, priority=-1, preemptible=True, **wants)
    tenant.await_build(bystander)
    tenant.await_build(victim)
    tenant.farm.consent_from[victim] = 0
    tenant.build(preempt=True, wait="1m", **wants)
    if tenant.farm.guests_of(victim):
        raise GivenUp


def reserve(tenant: Tenant) -> None:
    """The guest has not consented, so it must outstay the reservation."""
    path = f"/reservations/{(name := tenant.new_name())}"
    booking = {"resources": SIZE, "cluster": FARM, "start": "now", "duration": "10m"}
    tenant.must("PUT", path, booking)
    try:
        tenant.build(reservation=name, nodes=None)
    finally:
        tenant.ask("DELETE", path)
    time.sleep(LINGER)


def drain(tenant: Tenant) -> None:
    """A guest that is being built is stuck, so it may take several."""
    with _emptying(tenant) as node:
        path = f"/nodes/{tenant.node_uuid(node)}/drain"
        for _ in range(ATTEMPTS):
            tenant.must("POST", path, {"migrate": True})
            tenant.until("a drain to end", lambda: tenant.must("GET", path)["state"] != "draining")
            if not any(guest.running for guest in tenant.farm.cluster.guests_on(node)):
                return
            time.sleep(POLL)
        raise GivenUp


def roll(tenant: Tenant) -> None:
    with _emptying(tenant) as node:
        reboots = len(tenant.farm.cluster.reboots)
        for _ in range(ATTEMPTS):
            body = {"nodes": [node], "migrate": True, "reboot": True}
            if tenant.ask("POST", _ROLL, body).status < 300:
                break
            time.sleep(POLL)
        tenant.until("a roll to end", lambda: tenant.must("GET", _ROLL)["state"] != "running")
        is_done = tenant.must("GET", _ROLL)["state"] == "done"
        if not is_done or len(tenant.farm.cluster.reboots) == reboots:
            raise GivenUp


@contextmanager
def _emptying(tenant: Tenant) -> Iterator[str]:
    """A node that has a guest to move, if any has. One at a time, or no target would be left."""
    farm = tenant.farm
    with farm.maintenance:
        homes = [farm.cluster.guests[vmid].node for vmid in RESIDENTS]
        busy = [node for node in homes if node in ORDINARY_NODES]
        try:
            yield tenant.rng.choice(busy or ORDINARY_NODES)
        finally:
            tenant.ask("DELETE", _ROLL)
            for node in ORDINARY_NODES:  # A restore may have brought back any cordon.
                tenant.ask("DELETE", f"/nodes/{tenant.node_uuid(node)}/cordon")


ERRANDS: dict[str, Callable[[Tenant], None]] = {
    errand.__name__: errand
    for errand in (destroy, cancel, release, expire, preempt, reserve, drain, roll)
}


class Errands:
    """They run on from fault to fault, since most take longer than the time between two."""

    def __init__(self, rig: Rig, kinds: Sequence[str], rest: float, rng: Random) -> None:
        self._journal, self._rest = rig.journal, rest
        self._may_ask, self._enough = threading.Event(), threading.Event()
        self._may_ask.set()
        self._tenants = {k: Tenant(k, rig, Random(rng.random()), self._may_ask) for k in kinds}
        if tenant := self._tenants.get("reserve"):
            tenant.must("PUT", f"/nodes/{tenant.node_uuid(SET_ASIDE_NODE)}/set-aside")
        self._pool = ThreadPoolExecutor(len(ERRANDS))
        self._running = [self._pool.submit(self._repeat, kind) for kind in kinds]

    @contextmanager
    def held_back(self) -> Iterator[None]:
        self._may_ask.clear()
        try:
            yield
        finally:
            self._may_ask.set()

    def finish(self) -> None:
        """Let each tenant end its errand. One who has completed none gets a few more tries."""
        self._enough.set()
        wait_for("the errands to end", lambda: not wait(self._running, 0).not_done, timeout=600)

    def close(self) -> None:
        for tenant in self._tenants.values():
            tenant.is_dismissed = True
        self._enough.set()
        self._pool.shutdown()
        for each in self._running:
            each.result()

    def _repeat(self, kind: str) -> None:
        tenant, last_tries = self._tenants[kind], 3
        with suppress(Interrupted):
            try:
                while last_tries:
                    self._run_once(kind, tenant)
                    if self._enough.wait(tenant.rng.uniform(0, 2 * self._rest)):
                        last_tries = 0 if self._journal.completed[kind] else last_tries - 1
            except Stuck as error:
                self._journal.report(Broken.STUCK, str(error))

    def _run_once(self, kind: str, tenant: Tenant) -> None:
        try:
            ERRANDS[kind](tenant)
            self._journal.complete(kind)
        except GivenUp:
            time.sleep(POLL)
        tenant.clear_up()
