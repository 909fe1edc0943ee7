"""A user of the farm: it repeats what got no answer, waits for jobs, and clears up after itself."""

import itertools
import threading
import time
from collections.abc import Callable
from random import Random

from chaos.farm import FARM, ORDINARY_NODES, OSTEMPLATE, TEMPLATE, claim_of, described
from chaos.journal import Broken, Outcome
from chaos.rig import Rig
from chaos.subjects import Json
from chaos.waiting import Interrupted, Stuck, Value, wait_for
from placement.simulator.model import Guest
from tests.support.api import Answer

PATIENCE = 300
"""In seconds. Work may meet several faults in a row."""
POLL = 0.3
SIZE = {"VCPU": 1, "MEMORY_MB": 512}


class GivenUp(Exception):
    """The errand came to nothing, in a way that the service may let it."""


class Tenant:
    def __init__(self, kind: str, rig: Rig, rng: Random, may_ask: threading.Event) -> None:
        self.rng, self.farm, self.journal = rng, rig.farm, rig.journal
        self._rig, self._may_ask = rig, may_ask
        self._prefix, self._numbers = f"{FARM}-{kind}-", itertools.count(1)
        self._restores, self._began = self.farm.restores, time.time()
        self.released: set[str] = set()
        """The claims that it deleted to keep their guests."""
        self.is_dismissed = False
        listed = self.must("GET", "/nodes")["nodes"]
        self._nodes: dict[str, str] = {n["node"]: n["uuid"] for n in listed if n["cluster"] == FARM}

    def new_name(self) -> str:
        return f"{self._prefix}{next(self._numbers):06}"

    def node_uuid(self, node: str) -> str:
        """Both clusters have nodes of the same names."""
        return self._nodes[node]

    def ask(self, method: str, path: str, body: Json | None = None) -> Answer:
        def answered() -> Answer | None:
            self._may_ask.wait()
            if self.is_dismissed:
                raise Interrupted
            answer = self.journal.ask(self.rng.choice(self._rig.servers).api, method, path, body)
            status = answer.status if answer else 503
            if method != "GET":
                refusal = Outcome.IN_DOUBT if status >= 500 else Outcome.REFUSED
                self.journal.count("errand", Outcome.ACKNOWLEDGED if status < 300 else refusal)
            return answer if status < 500 else None

        return wait_for(f"an answer to {method} {path}", answered, PATIENCE, POLL)

    def must(self, method: str, path: str, body: Json | None = None) -> Json:
        answer = self.ask(method, path, body)
        if answer.status >= 300:
            raise GivenUp
        return answer.json or {}

    def until(self, what: str, condition: Callable[[], Value | None]) -> Value:
        """Gives up at a restore, which calls off all work."""

        def unless_restored() -> Value | None:
            value = condition()
            if self._was_restored():
                raise GivenUp
            return value

        return wait_for(what, unless_restored, PATIENCE, POLL)

    def status(self, name: str) -> Json | None:
        answer = self.ask("GET", f"/claims/{name}")
        return answer.json["status"] if answer.status == 200 else None

    def order(self, name: str, **more: object) -> None:
        """Claim a container or a clone."""
        sources = [{"type": "lxc", "ostemplate": OSTEMPLATE}, {"type": "qemu", "clone": TEMPLATE}]
        body = {
            "cluster": FARM,
            "nodes": ORDINARY_NODES,
            "resources": SIZE | {"DISK_GB": 8},
            "ip_pool": FARM,
            "create": self.rng.choice(sources) | {"description": f"Built for {name}."},
        }
        self.farm.unfinished.add(name)
        place = self.must("PUT", f"/claims/{name}", body | more)["placement"]
        if place and place["ip"]:
            self.farm.judge_address(place["ip"], name)

    def await_build(self, name: str) -> None:
        def outcome() -> str | None:
            state = (self.status(name) or {"state": "gone"})["state"]
            return None if state in ("queued", "creating") else state

        state = self.until(f"the build of {name}", outcome)
        if state == "failed":
            self.journal.complete("failed build")
            raise GivenUp
        self.farm.unfinished.discard(name)
        if name in self.farm.consent_from:  # It may have expired already.
            return
        if state == "gone" or not self.farm.guests_of(name):
            self.journal.report(Broken.LOST, f"{name} is {state}, and its guest is not built.")
            raise GivenUp

    def build(self, **more: object) -> str:
        self.order(name := self.new_name(), **more)
        self.await_build(name)
        return name

    def destroy(self, name: str) -> None:
        """Asks again if Proxmox has failed the destroy."""
        self.farm.consent_from[name] = 0
        attempts = itertools.count()

        def is_gone() -> bool:
            if not (status := self.status(name)):
                return True
            if status["state"] != "destroying":
                # A restored claim whose VMID has gone to another guest can only be released.
                is_bare = next(attempts) and self._was_restored() and not self.farm.guests_of(name)
                self.ask("DELETE", f"/claims/{name}{'' if is_bare else '?destroy=true'}")
            return False

        wait_for(f"the destroy of {name}", is_gone, PATIENCE, POLL)

    def clear_up(self) -> None:
        """Delete its claims, also those that a restore brought back, and judge what is left."""
        restores = -1
        while restores != self.farm.restores or self.farm.is_restoring:
            wait_for("the end of a restore", lambda: not self.farm.is_restoring, PATIENCE)
            restores = self.farm.restores
            for claim in self.must("GET", f"/claims?prefix={self._prefix}")["claims"]:
                self.destroy(claim["name"])
            for guest in self.farm.guests_of(self._prefix):
                self._judge_leftover(guest)
        self._restores, self._began = restores, time.time()
        self.released.clear()

    def _judge_leftover(self, guest: Guest) -> None:
        """It may outlive its claim for three reasons, and must then still be counted."""
        claim, cluster = claim_of(guest), self.farm.cluster
        undo_failed = claim in self.farm.unfinished and self.farm.failing_until > self._began
        if not (claim in self.released or self._was_restored() or undo_failed):
            self.journal.report(Broken.ORPHAN, f"{described(guest)} has outlived its claim.")

        def is_gone_or_counted() -> bool:
            return cluster.guests.get(guest.vmid) is not guest or self._is_counted(guest)

        try:
            wait_for("its allocation", is_gone_or_counted, PATIENCE, POLL)
        except Stuck:
            self.journal.report(Broken.ORPHAN, f"{described(guest)} has no allocation.")

        def is_removed() -> bool:
            with cluster.lock:
                cluster.catch_up()
                if "lock" not in guest.config:
                    cluster.discard(guest)
                return cluster.guests.get(guest.vmid) is not guest

        wait_for(f"{described(guest)} to be unlocked", is_removed, PATIENCE, POLL)

    def _is_counted(self, guest: Guest) -> bool:
        listed = self.must("GET", f"/guests?cluster={FARM}")["guests"]
        uuid = next((each["consumer_uuid"] for each in listed if each["vmid"] == guest.vmid), None)
        return bool(uuid and self.must("GET", f"/allocations/{uuid}")["allocations"])

    def _was_restored(self) -> bool:
        return self.farm.is_restoring or self.farm.restores != self._restores
