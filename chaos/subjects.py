"""The things that clients write: how each is read, and what each write should make of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any
from uuid import UUID

from tests.support.api import holding

Json = dict[str, Any]
State = Json | None
"""None if it does not exist. An expected state leaves out what the service chooses."""

LAB = "lab"
IP_POOL = "chaos"
DEVICE_CLASS = "SRIOV_NET_VF"


@dataclass(frozen=True)
class Write:
    operation: str
    method: str
    path: str
    body: Json | None
    expected: State


class Subject(ABC):
    """It belongs to one client, and its name is never used again."""

    collection: str

    def __init__(self, rng: Random) -> None:
        self.name = str(UUID(int=rng.getrandbits(128), version=4))
        self.path = f"/{self.collection}/{self.name}"
        self.possible: list[State] = [None]
        """Two states, while a write is in doubt."""

    @abstractmethod
    def state_in(self, reply: Json) -> State:
        """What a successful GET says."""

    @abstractmethod
    def next_write(self, now: State, rng: Random, nodes: Sequence[str]) -> Write: ...

    def deletion(self, operation: str) -> Write:
        return Write(operation, "DELETE", self.path, None, None)


class Claim(Subject):
    collection = "claims"

    def state_in(self, reply: Json) -> State:
        place, moving = reply["placement"], reply["status"]["state"] == "moving"
        return {
            "resources": reply["resources"],
            "held": reply["held"],
            "moving": moving,
            "node": place["provider_uuid"],
            "target": reply["status"]["move"]["target_provider_uuid"] if moving else None,
            **{key: place[key] for key in ("consumer_uuid", "vmid", "ip")},
        }

    def next_write(self, now: State, rng: Random, nodes: Sequence[str]) -> Write:
        size, move = _size(rng), f"{self.path}/move"
        body = {"resources": size, "cluster": LAB, "ip_pool": IP_POOL, "hold": "24h"}
        if now is None:
            body["strategy"] = rng.choice(["pack", "spread"])
            expected = {"resources": size, "held": True, "moving": False}
            return Write("claim", "PUT", self.path, body, expected)
        if rng.random() < 0.3:
            return self.deletion("delete claim")
        if now["moving"]:
            ended = now | {"moving": False, "target": None}
            if rng.random() < 0.5:
                return Write("revert move", "POST", f"{move}/revert", None, ended)
            arrived = ended | {"node": now["target"]}
            return Write("confirm move", "POST", f"{move}/confirm", None, arrived)
        if rng.random() < 0.4:
            return Write("resize claim", "PUT", self.path, body, now | {"resources": size})
        begun = {key: value for key, value in now.items() if key != "target"} | {"moving": True}
        return Write("begin move", "POST", move, {}, begun)


class Consumer(Subject):
    """It names its node without asking for candidates, so only the capacity check can refuse."""

    collection = "allocations"

    def state_in(self, reply: Json) -> State:
        held = {uuid: each["resources"] for uuid, each in reply["allocations"].items()}
        return {"held": held, "generation": reply["consumer_generation"]} if held else None

    def next_write(self, now: State, rng: Random, nodes: Sequence[str]) -> Write:
        if now and rng.random() < 0.5:
            return self.deletion("delete allocations")
        held, generation = {rng.choice(nodes): _size(rng)}, now["generation"] if now else None
        expected = {"held": held, "generation": (generation or 0) + 1}
        return Write("allocate", "PUT", self.path, holding(held, generation), expected)


class Provider(Subject):
    """Providers that come and go are what a worker's snapshot can most easily miss."""

    collection = "resource_providers"

    def state_in(self, reply: Json) -> State:
        return {"generation": reply["generation"]}

    def next_write(self, now: State, rng: Random, nodes: Sequence[str]) -> Write:
        if now is None:
            body: Json = {"name": self.name, "uuid": self.name}
            return Write("add provider", "POST", f"/{self.collection}", body, {"generation": 0})
        if rng.random() < 0.4:
            return self.deletion("delete provider")
        generation = now["generation"]
        inventories = {DEVICE_CLASS: {"total": generation + 1}}
        body = {"inventories": inventories, "resource_provider_generation": generation}
        path = f"{self.path}/inventories"
        return Write("set inventory", "PUT", path, body, {"generation": generation + 1})


def matches(seen: State, expected: State) -> bool:
    if seen is None or expected is None:
        return seen is expected
    return expected.items() <= seen.items()


def _size(rng: Random) -> dict[str, int]:
    return {
        "VCPU": rng.choice([1, 2, 4, 8]),
        "MEMORY_MB": 1024 * rng.choice([1, 2, 4, 8, 16]),
        "DISK_GB": rng.choice([10, 40, 100]),
    }
