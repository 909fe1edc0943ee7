"""The seeded cluster and requests that every Placement-compatible server gets alike."""

import http.client
import json
import random
import statistics
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]
POOLS = [f"CUSTOM_POOL_{letter}" for letter in "ABCD"]
HARDWARE = [(32, 131072, 2000), (64, 262144, 4000), (128, 524288, 8000)]
FLAVORS = [(1, 2048, 10), (2, 4096, 20), (4, 8192, 40), (8, 16384, 80)]
CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB")
GUESTS_PER_NODE = 10
BUILDERS = 2
WRITE = "PUT /allocations"
QUERIES = {
    "best 10 candidates": "&limit=10",
    "best 10 in one pool": "&required={pool}&limit=10",
    "all candidates": "",
}
FLOORS = {
    "An empty route with a token": ("GET", "/never-made"),
    "One durable commit": ("DELETE", "/claims/never-made"),
}
"""The first is answered once the token is checked. The second writes only the revision."""


class Target:
    """One kept-alive connection to a server."""

    def __init__(self, url: str, token: str) -> None:
        self.url, self.token = url, token
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=300)

    def again(self) -> "Target":
        return Target(self.url, self.token)

    def send(self, method: str, path: str, body: Json | str | None = None) -> tuple[int, bytes]:
        headers = {
            "X-Auth-Token": self.token,
            "OpenStack-API-Version": "placement 1.39",
            "Accept": "application/json",
        }
        if body is not None:
            headers["Content-Type"] = "application/json"
        request = (method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        try:
            self._connection.request(*request)
            reply = self._connection.getresponse()
        except (http.client.RemoteDisconnected, BrokenPipeError, ConnectionResetError):
            self._connection.close()  # The server dropped an idle connection.
            self._connection.request(*request)
            reply = self._connection.getresponse()
        return reply.status, reply.read()

    def call(self, method: str, path: str, body: Json | None = None) -> Any:
        status, raw = self.send(method, path, body)
        if status >= 300:
            raise SystemExit(f"{self.url}: {method} {path} gave {status}: {raw[:300]!r}")
        return json.loads(raw) if raw else None

    def timed(self, method: str, path: str, body: Json | None = None) -> tuple[float, Any]:
        """Milliseconds until the last byte, and the reply."""
        start = time.perf_counter()
        status, raw = self.send(method, path, body)
        elapsed = 1000 * (time.perf_counter() - start)
        if status >= 300:
            raise SystemExit(f"{self.url}: {method} {path} gave {status}: {raw[:300]!r}")
        return elapsed, json.loads(raw) if raw else None


def new_id(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def amounts(flavor: Sequence[int]) -> dict[str, int]:
    return dict(zip(CLASSES, flavor, strict=True))


def candidates_path(flavor: Sequence[int], extra: str = "") -> str:
    wanted = ",".join(f"{name}:{amount}" for name, amount in amounts(flavor).items())
    return f"/allocation_candidates?resources={wanted}{extra}"


def consumer(allocations: Json) -> Json:
    whose = {"project_id": "bench", "user_id": "bench", "consumer_type": "INSTANCE"}
    return {"allocations": allocations, "consumer_generation": None, **whose}


def add_provider(
    target: Target, uuid: str, name: str, inventory: Json, parent: str | None = None
) -> str:
    path = f"/resource_providers/{uuid}"
    body = {"name": name, "uuid": uuid, "parent_provider_uuid": parent}
    target.call("POST", "/resource_providers", body)
    target.call(
        "PUT", f"{path}/inventories", {"resource_provider_generation": 0, "inventories": inventory}
    )
    return path


def build_cluster(target: Target, nodes: int, seed: int, guests: int = GUESTS_PER_NODE) -> None:
    for pool in POOLS:
        target.call("PUT", f"/traits/{pool}")
    _add_nodes(target, range(1), seed, guests)  # Alone, since Placement's first consumers race.
    with ThreadPoolExecutor(BUILDERS) as builders:
        shares = [range(1 + offset, nodes, BUILDERS) for offset in range(BUILDERS)]
        list(builders.map(lambda share: _add_nodes(target.again(), share, seed, guests), shares))


def _add_nodes(target: Target, indexes: range, seed: int, count: int) -> None:
    for index in indexes:
        rng = random.Random(f"{seed}/{index}")
        node = new_id(rng)
        inventory: Json = {name: {"total": n} for name, n in amounts(rng.choice(HARDWARE)).items()}
        inventory["VCPU"]["allocation_ratio"] = 4.0
        path = add_provider(target, node, f"pve{index}", inventory)
        traits = [POOLS[index % len(POOLS)], "HW_CPU_X86_AVX2"]
        target.call("PUT", f"{path}/traits", {"resource_provider_generation": 1, "traits": traits})
        guests = {
            new_id(rng): consumer({node: {"resources": amounts(rng.choice(FLAVORS[:3]))}})
            for _ in range(count)
        }
        if guests:
            target.call("POST", "/allocations", guests)


def latencies(
    targets: Sequence[Target], queries: Mapping[str, str], rounds: int, seed: int
) -> list[dict[str, float]]:
    """Median milliseconds per request, the servers taking turns.

    A write lands between any two queries and the flavor varies, so a cached reply would be wrong.
    """
    rng = random.Random(seed + 1)
    samples: list[dict[str, list[float]]] = [{n: [] for n in (*queries, WRITE)} for _ in targets]
    for _ in range(rounds):
        flavor, pool = rng.choice(FLAVORS), rng.choice(POOLS)
        for name, extra in queries.items():
            guest, path = new_id(rng), candidates_path(flavor, extra.format(pool=pool))
            for target, sample in zip(targets, samples, strict=True):
                elapsed, reply = target.timed("GET", path)
                sample[name].append(elapsed)
                if len(reply["allocation_requests"]) < 10:
                    raise SystemExit(f"{target.url}: {path} gave fewer than 10 candidates")
                body = consumer(rng.choice(reply["allocation_requests"])["allocations"])
                sample[WRITE].append(target.timed("PUT", f"/allocations/{guest}", body)[0])
    return [{name: statistics.median(times) for name, times in each.items()} for each in samples]


def floors(target: Target, rounds: int, rival: Target | None = None) -> dict[str, float]:
    """Median milliseconds of the least that a request can do on our stack.

    With a `rival`, each follows a query of that server, which leaves the processor's caches cold.
    """
    samples: dict[str, list[float]] = {name: [] for name in FLOORS}
    for name in [*FLOORS] * rounds:
        if rival:
            rival.call("GET", candidates_path(FLAVORS[0], "&limit=10"))
        start = time.perf_counter()
        send_floor(target, FLOORS[name])
        samples[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(times) for name, times in samples.items()}


def send_floor(target: Target, request: tuple[str, str]) -> None:
    if (status := target.send(*request)[0]) not in (204, 404):
        raise SystemExit(f"{target.url}: {request} gave {status}")
