"""How long a bystander's plain claims take while another project, or an admin, does heavy work."""

import json
import multiprocessing
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from multiprocessing.connection import Connection

import psutil

from benchmarks.traffic import FLAVORS, POOLS, Json, Target, amounts
from placement.model.request import MOST_BYTES
from placement.operations.batches import MOST
from placement.operations.queue import MOST_IN_VAIN
from tests.support.server import Server, wait_until
from tests.support.site import write_config

QUOTAS = {"full": {"claims": 1}, "hog": {"max_priority": 1, "claims": 10_000}}
SMALL = {"resources": amounts(FLAVORS[0])}
PLAIN = SMALL | {"required": [f"in:{','.join(POOLS)}"]}
"""For the nodes that are not synced."""
WAITERS, VICTIMS, LEAST_SECONDS = 2000, 120, 3


def _bystand(url: str, token: str, pipe: Connection) -> None:
    """Claim and release, with a new connection for each claim so that every worker gets some."""
    times, failed = [], 0
    for number in count():
        client, path = Target(url, token), f"/claims/plain{number}"
        for method, body in (("PUT", PLAIN), ("DELETE", None)):
            began = time.perf_counter()
            failed += client.send(method, path, body)[0] >= 300
            times.append(1000 * (time.perf_counter() - began))
        if pipe.poll(0.01):
            break
    pipe.send((times, failed))


class Trial:
    def __init__(self, server: Server, admin: Target, lab: Json, new: Json) -> None:
        self._server, self._admin, self._lab, self._new = server, admin, lab, new
        self._team, self._full, self._hog = map(self._claimer, ("team", "full", "hog"))
        self.notes: dict[str, str] = {}

    def _claimer(self, project: str) -> Target:
        arguments = "tokens", "create", project, "--role", "claimer", "--project", project
        return Target(self._server.url, self._server.command(*arguments).stdout.strip())

    def fill(self, claims: int) -> None:
        for first in range(0, claims, MOST):
            self._admin.call("POST", "/claims", _batch("old", first, min(MOST, claims - first)))
        self._sync(self._lab)
        self._full.call("PUT", "/claims/only", PLAIN)

    def rows(self) -> Iterator[Sequence[object]]:
        rest = statistics.median(self._beside(lambda: None)[0][::2])
        self.notes["Median claim at rest"] = f"{rest:.1f} ms"
        for name, work in self._work():
            began = time.monotonic()
            times, failed = self._beside(work)
            # A release that waits counts too, or it could hide the one long wait.
            yield name, time.monotonic() - began, len(times), failed, max(times), max(times) / rest

    def _beside(self, work: Callable[[], object]) -> tuple[list[float], int]:
        """The bystander is a process of its own, so that our work here does not delay it."""
        ours, theirs = multiprocessing.Pipe()
        arguments = self._team.url, self._team.token, theirs
        process = multiprocessing.Process(target=_bystand, args=arguments, daemon=True)
        process.start()
        ends = time.monotonic() + LEAST_SECONDS
        try:
            work()
            time.sleep(max(0, ends - time.monotonic()))
        finally:
            ours.send("stop")
        found: tuple[list[float], int] = ours.recv()
        process.join()
        return found

    def _work(self) -> Iterator[tuple[str, Callable[[], object]]]:
        """What comes between two yields is not measured beside the bystander."""
        yield "Nothing", lambda: None
        at_rest = self._busy()
        yield "A project at its quota queues for a whole node", self._queue_for_a_node
        yield "400 queued claims padded to 1 MB, and to the limit", self._pad
        self._empty_queue()
        yield f"{WAITERS:,} waiters arrive, each in its own group", self._queue_many
        self._waited(f"A `wait` behind {WAITERS:,} waiters")
        # Until each has been judged, and again for what the bystander released meanwhile.
        time.sleep(2 * WAITERS / MOST_IN_VAIN * 0.75)
        self.notes[f"Share of a core, at rest and with {WAITERS:,} waiters"] = (
            f"{at_rest:.0f}% and {self._busy():.0f}%"
        )
        self._empty_queue()
        yield "16 parallel dry runs of full batches", lambda: self._batches(16, "?dry_run=true")
        yield "4 parallel full batches", lambda: self._batches(4, "")
        yield "340,000 empty members, and as many `disks`", self._send_empties
        yield "A drain of 500 guests, and its stop", self._drain
        self._admin.call("DELETE", f"{self._crowded()}/cordon")
        room = self._fill_with_victims()
        yield f"A preemption of {VICTIMS} claims", lambda: self._preempt(room)
        yield "A roll of the node with 500 guests", self._roll
        self._admin.call("DELETE", f"{self._crowded()}/cordon")
        yield "A rebalancing of 100 moves", self._rebalance
        yield (
            "A first import of 50 nodes and 5,000 guests",
            lambda: self._sync(self._lab, self._new),
        )

    def _busy(self) -> float:
        """Percent of a core that the workers use, over one interval of sync."""
        workers = psutil.Process(self._server.process.pid).children()
        before, seconds = sum(sum(each.cpu_times()[:2]) for each in workers), 10
        time.sleep(seconds)
        return 100 * (sum(sum(each.cpu_times()[:2]) for each in workers) - before) / seconds

    def _waited(self, note: str) -> None:
        began, path = time.monotonic(), "/claims/patient"
        self._team.call("PUT", path, PLAIN | {"wait": "1m"})
        wait_until(lambda: self._team.call("GET", path)["held"])
        self.notes[note] = f"{time.monotonic() - began:.1f} s"
        self._team.call("DELETE", path)

    def _queue_for_a_node(self) -> None:
        body = PLAIN | {"resources": {"MEMORY_MB": 524288}, "wait": True}
        self._full.call("PUT", "/claims/whole", body)
        self._waited("A `wait` behind a project at its quota")

    def _pad(self) -> None:
        for spaces, status in ((1_000_000, 400), (MOST_BYTES - 500, 202)):
            body = PLAIN | {"wait": True, "strategy": "pack" + " " * spaces}
            got = Counter(self._full.send("PUT", f"/claims/padded{n}", body)[0] for n in range(400))
            assert got == {status: 400}, got
        for _ in range(4):
            client, after = self._full.again(), ""
            while after is not None:
                after = client.call("GET", f"/claims?after={after or 'full/'}")["next"]

    def _queue_many(self) -> None:
        for first in range(0, WAITERS, MOST):
            batch = _batch("waiter", first, MOST)
            for each in batch["claims"]:
                each |= {"wait": True, "group": {"name": each["name"], "policy": "anti-affinity"}}
            self._full.call("POST", "/claims", batch)

    def _empty_queue(self) -> None:
        while queued := self._full.call("GET", "/claims?state=queued")["claims"]:
            for each in queued:
                self._full.call("DELETE", f"/claims/{each['name']}")

    def _batches(self, many: int, query: str) -> None:
        def send(number: int) -> None:
            self._hog.again().call("POST", f"/claims{query}", _batch("new", number * MOST, MOST))

        with ThreadPoolExecutor(many) as pool:
            list(pool.map(send, range(many)))

    def _send_empties(self) -> None:
        empties, times = [{}] * 340_000, []
        for method, path, body in (
            ("POST", "/claims", {"claims": empties}),
            ("PUT", "/claims/disks", SMALL | {"disks": empties}),
        ):
            sent, began = json.dumps(body, separators=(",", ":")), time.monotonic()
            status, reply = self._hog.send(method, path, sent)
            assert (status, b"may have at most" in reply) == (400, True), reply
            times.append(1000 * (time.monotonic() - began))
        self.notes["Refusing 340,000 members"] = f"{max(times):.0f} ms"

    def _node(self, name: str) -> Json:
        nodes = self._admin.call("GET", "/nodes?cluster=lab")["nodes"]
        return next(each for each in nodes if each["node"] == name)

    def _crowded(self) -> str:
        return f"/nodes/{self._node('pve0')['uuid']}"

    def _drain(self) -> None:
        path = f"{self._crowded()}/drain"
        assert len(self._admin.call("POST", path, {})["moves"]) >= 500
        self._admin.call("DELETE", path)

    def _fill_with_victims(self) -> int:
        """Fill a node with preemptible claims, and give the size of each."""
        memory = self._node("pve1")["resources"]["MEMORY_MB"]
        size = int(memory["capacity"] - memory["used"]) // MOST
        small = {"resources": {"MEMORY_MB": size}, "preemptible": True, "nodes": "lab/pve1"}
        for first in range(0, MOST, 100):
            some = [small | {"name": f"v{n}"} for n in range(first, first + 100)]
            self._hog.call("POST", "/claims", {"claims": some})
        return size

    def _preempt(self, size: int) -> None:
        body = {"resources": {"MEMORY_MB": VICTIMS * size}, "nodes": "lab/pve1"}
        reply = self._hog.call("PUT", "/claims/urgent", body | {"priority": 1, "preempt": True})
        assert len(reply["status"]["victims"]) >= VICTIMS - 1, reply["status"]
        wait_until(lambda: self._hog.call("GET", "/claims/urgent")["held"] or time.sleep(1), 300)

    def _run_for_a_while(self, path: str, body: Json) -> None:
        """Until guests have been migrating for a few seconds."""

        def newest_migration() -> int:
            time.sleep(1)
            found = self._admin.call("GET", "/jobs")["jobs"]
            return max((each["id"] for each in found if each["kind"] == "migrate"), default=0)

        before = newest_migration()
        self._admin.call("POST", path, body | {"migrate": True})
        wait_until(lambda: newest_migration() > before, 120)
        time.sleep(5)
        self._admin.call("DELETE", path)

    def _rebalance(self) -> None:
        self._run_for_a_while("/clusters/lab/rebalance", {"max_moves": 100})

    def _roll(self) -> None:
        self._run_for_a_while("/clusters/lab/roll", {"nodes": ["pve0"]})

    def _sync(self, *clusters: Json) -> None:
        write_config(self._server.config_file, self._server.settings | {"cluster": clusters})

        def is_synced() -> bool:
            time.sleep(0.5)
            found = self._admin.call("GET", "/healthz")["clusters"]
            return all(found[each["name"]]["state"] == "ok" for each in clusters)

        wait_until(is_synced, 300)


def _batch(prefix: str, first: int, size: int) -> Json:
    return {"claims": [PLAIN | {"name": f"{prefix}{n}"} for n in range(first, first + size)]}
