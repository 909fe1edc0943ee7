"""Checks that the ledger agrees with itself. Each check yields a sentence for each fault."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from sqlalchemy import func, select

from placement.db.tables import ledger as tables
from placement.ledger import consumers
from placement.ledger.transactions import Ledger, ReadTransaction
from placement.ledger.values import Consumer
from placement.ledger.vocabulary import Kind
from placement.model import usage
from placement.model.claim import State
from placement.model.move import MoveState
from placement.operations.waiters import WAITERS
from placement.store import claim_rows, identifiers
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.move_rows import MOVES
from placement.units import counted

Consumers = Mapping[str, Consumer]


def faults(ledger: Ledger) -> list[str]:
    with ledger.read() as reading:
        held = consumers.everyone(reading.connection)
        return [
            *ledger.database.backend.damage(reading.connection),
            *_providers(reading),
            *_usage(reading, held),
            *_claims(reading, held),
            *_orphans(reading, held),
        ]


def excesses(ledger: Ledger) -> list[str]:
    """List the providers that are over capacity.

    No faults: sync records what is there, and an operator may shrink an inventory.
    """
    return [
        f"{provider.name} is over its capacity by {-provider.free(name):,} {name}."
        for provider in ledger.current().snapshot.providers.values()
        for name in provider.used
        if provider.free(name) < 0
    ]


def _providers(reading: ReadTransaction) -> Iterator[str]:
    known, names = reading.snapshot.providers, reading.vocabulary.names
    if reading.connection.scalar(select(tables.revision.c.checksum)) != reading.state.checksum:
        yield "The providers' stamps do not add up to the revision's checksum."
    for provider in known.values():
        parent = known.get(provider.parent_uuid or "")
        if provider.root_uuid != (parent.root_uuid if parent else provider.uuid):
            yield f"{provider.name} has the wrong root, or its parent is gone."
        unknown = (provider.traits - names[Kind.TRAIT].keys()) | (
            provider.inventories.keys() - names[Kind.CLASS].keys()
        )
        for name in sorted(unknown):
            yield f"{provider.name} uses {name}, which does not exist."
        for name in sorted(provider.used.keys() - provider.inventories.keys()):
            yield f"{provider.name} has allocations of {name}, but no such inventory."


def _usage(reading: ReadTransaction, held: Consumers) -> Iterator[str]:
    summed = usage.total(consumer.allocations for consumer in held.values())
    for uuid, provider in reading.snapshot.providers.items():
        if provider.used != (true := summed.pop(uuid, {})):
            yield f"{provider.name} shows {provider.used} in use, but its allocations are {true}."
    for uuid in summed:
        yield f"There are allocations on {uuid}, which is no provider."
    count = reading.connection.execute(
        select(func.count()).select_from(tables.consumers)
    ).scalar_one()
    if count != len(held):
        yield f"{counted(count - len(held), 'consumer holds', 'consumers hold')} nothing."


def _claims(reading: ReadTransaction, held: Consumers) -> Iterator[str]:
    every = CLAIMS.all(reading.connection)
    promises = {each.claim_uuid: each.promise or {} for each in WAITERS.all(reading.connection)}
    for claim in every:
        name = f"The claim {claim.project}/{claim.name}"
        if claim.held and claim.uuid not in held:
            yield f"{name} is {claim.state}, but holds nothing."
        if claim.state == State.LAPSED and claim.uuid in held:
            yield f"{name} has lapsed, but still holds resources."
        if claim.conflict:
            yield f"{name} is in conflict. {claim.conflict}"
        own = claim_rows.identifiers_of(replace(claim, **promises.get(claim.uuid, {})))
        if own != identifiers.held_by(reading.connection, claim.uuid):
            yield f"{name} does not hold exactly its own VMID and address."
    given = Counter(f"The address {claim.ip}" for claim in every if claim.ip)
    given.update(f"The VMID {claim.cluster}/{claim.vmid}" for claim in every if claim.vmid)
    yield from (f"{what} belongs to {count} claims." for what, count in given.items() if count > 1)


def _orphans(reading: ReadTransaction, held: Consumers) -> Iterator[str]:
    connection = reading.connection
    moving = MOVES.all(connection, state=MoveState.MOVING)
    accounted = {claim.uuid for claim in CLAIMS.all(connection)}
    for guest in GUESTS.all(connection):
        accounted |= {guest.consumer_uuid, *guest.sync_consumers}
    accounted |= {move.migration_uuid for move in moving}
    for consumer in held.values():
        if consumer.owner and consumer.uuid not in accounted:
            yield f"{consumer.uuid} holds resources for {consumer.owner}, which is gone."
    for move in moving:
        if move.migration_uuid not in held:
            yield f"The move of {move.consumer_uuid} does not hold its source, {move.source}."
