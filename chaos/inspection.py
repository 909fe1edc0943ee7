"""What is checked after every fault, with the clients at rest."""

import http.client
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import psutil

from chaos.clients import Client
from chaos.farm import FARM, RESIDENTS, TEMPLATE, described
from chaos.journal import Broken
from chaos.rig import GUESTS, Instance, Rig, frozen
from chaos.subjects import DEVICE_CLASS, Claim, Json
from chaos.waiting import wait_for
from placement.ledger import consumers
from placement.ledger.transactions import Ledger
from placement.scheduler.model import Provider
from placement.store import guest_rows
from placement.store.claim_rows import CLAIMS
from placement.upkeep import audit
from tests.support.api import Answer, Api, at_once

NO_CLAIM = "/claims/never-made"
CANDIDATES = [f"/allocation_candidates?resources={name}:1" for name in ("VCPU", DEVICE_CLASS)]
_CRASH = re.compile(r".* (?:failed, and will try again|Exception in thread).*")


def inspect(rig: Rig) -> None:
    clients = rig.crowd.clients
    read_back(rig)
    for server in rig.servers:
        for worker in server.workers():
            wait_for("providers at rest", partial(_compare_snapshot, rig, server, worker))
    _find_strays(rig, clients)
    _compare_allocations(rig, clients)
    audit_ledger(rig)
    rig.farm.judge_reboots()
    for kind, detail in rig.objections():
        rig.journal.report(Broken[kind], detail)
    rig.journal.report(Broken.CRASH, *_CRASH.findall(rig.log()))


def find_orphans(rig: Rig) -> None:
    """Once all tenants have cleared up. It finds what is too unfinished to name its claim."""
    for guest in list(rig.farm.cluster.guests.values()):
        if guest.vmid not in (*RESIDENTS, TEMPLATE):
            rig.journal.report(Broken.ORPHAN, f"{described(guest)} is left at the end.")


def read_back(rig: Rig) -> None:
    """Afterwards, no client is in doubt about anything."""
    write_once(rig)
    at_once(lambda client: wait_for("answers to reads", client.verify), rig.crowd.clients)


def write_once(rig: Rig) -> None:
    def written() -> bool:
        answer = rig.journal.ask(rig.servers[0].api, "DELETE", NO_CLAIM)
        return answer is not None and answer.status == 204

    wait_for("a write to be acknowledged", written)


def audit_ledger(rig: Rig) -> None:
    ledger = _unprejudiced(rig)
    rig.journal.report(Broken.LEDGER, *audit.faults(ledger))
    rig.journal.report(Broken.OVERFILLED, *audit.excesses(ledger))
    with ledger.read() as reading:
        held = consumers.everyone(reading.connection)
        known = guest_rows.GUESTS.all(reading.connection)
    for vmid in GUESTS.keys() - {guest.vmid for guest in known if guest.consumer_uuid in held}:
        rig.journal.report(Broken.LEDGER, f"The guest {vmid} exists, but is not allocated.")


def _unprejudiced(rig: Rig) -> Ledger:
    """A ledger that remembers nothing, and so reads every row."""
    return Ledger(rig.ledger.database)


def _find_strays(rig: Rig, clients: Sequence[Client]) -> None:
    """What no client has was deleted, or refused."""
    with _unprejudiced(rig).read() as reading:
        owned = [*consumers.everyone(reading.connection).values()]
        owned += reading.snapshot.providers.values()
        stored = {each.uuid for each in owned if not each.owner}
        claims = (claim.name for claim in CLAIMS.all(reading.connection))
        stored |= {name for name in claims if not name.startswith(FARM)}  # Tenants judge theirs.
    strays = stored - {subject.name for client in clients for subject in client.live}
    rig.journal.report(Broken.LOST, *(f"{name} should not exist, but does." for name in strays))


def _compare_allocations(rig: Rig, clients: Sequence[Client]) -> None:
    """A claim must hold in the ledger what it shows, on both nodes while it moves."""
    with rig.ledger.database.read() as connection:
        held = consumers.everyone(connection)
    sources = {each.owner: each.allocations for each in held.values()}
    for claim in (each for client in clients for each in client.live if isinstance(each, Claim)):
        [state] = claim.possible
        assert state is not None
        uuid, size = state["consumer_uuid"], state["resources"]
        allocated = [held[uuid].allocations if uuid in held else None]
        promised = [{state["target"] or state["node"]: size}]
        if state["moving"]:
            allocated.append(sources.get(f"the move of {uuid}"))
            promised.append({state["node"]: size})
        if allocated != promised:
            rig.journal.report(
                Broken.LOST, f"{claim.path} is allocated {allocated}, not {promised}."
            )


def _compare_snapshot(rig: Rig, server: Instance, worker: psutil.Process) -> bool:
    """False if sync changed a provider meanwhile, so that nothing can be said."""
    with rig.ledger.write() as tx:  # So that even a worker that has just written is behind.
        node = next(each for each in tx.snapshot.providers.values() if each.owner)
        tx.put(replace(node, generation=node.generation + 1))
    before = _unprejudiced(rig).current()
    with _connected_to(server, worker) as api:
        differences = list(_differences(api, before.snapshot.providers))
    if _unprejudiced(rig).current().checksum != before.checksum:
        return False
    rig.journal.report(Broken.SNAPSHOT, *(f"Worker {worker.pid}: {each}" for each in differences))
    return True


def _differences(api: Api, stored: Mapping[str, Provider]) -> Iterator[str]:
    listed = api.get("/resource_providers").ok()["resource_providers"]
    shown = {(each["uuid"], each["generation"]) for each in listed}
    if odd := shown ^ {(uuid, each.generation) for uuid, each in stored.items()}:
        yield f"these providers and generations are on one side only: {sorted(odd)}."
    for uuid, provider in stored.items():
        usages = api.get(f"/resource_providers/{uuid}/usages").json.get("usages")
        if usages != {name: provider.used.get(name, 0) for name in provider.inventories}:
            yield f"{provider.name} shows {usages} in use, not {provider.used}."
    for path in CANDIDATES:
        for uuid, summary in api.get(path).ok()["provider_summaries"].items():
            seen = summary["resources"], set(summary["traits"])
            if uuid not in stored or seen != _summary(stored[uuid]):
                yield f"candidates show {uuid} as {seen}."


def _summary(provider: Provider) -> tuple[Json, frozenset[str]]:
    resources = {
        name: {"capacity": inventory.capacity, "used": provider.used.get(name, 0)}
        for name, inventory in provider.inventories.items()
    }
    return resources, provider.traits


@contextmanager
def _connected_to(server: Instance, worker: psutil.Process) -> Iterator[Api]:
    """One connection, which this worker must have accepted: the others were frozen just then."""
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:

        def send(method: str, path: str, headers: Json, body: bytes | None) -> Answer:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return Answer(reply.status, dict(reply.headers), reply.read())

        api = Api(send)
        with frozen(*(other for other in server.workers() if other != worker)):
            api.get("/").ok()
        connection.auto_open = 0  # A new connection could reach any worker.
        yield api
