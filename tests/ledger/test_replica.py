"""Two `Ledger` on one database stand for two workers."""

import random
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

import pytest
from sqlalchemy import delete, insert, select

from placement.db import statement
from placement.db.schema import open_database
from placement.db.tables import metadata
from placement.errors import Refusal
from placement.ledger import allocations, consumers, custom_names, providers
from placement.ledger.capacity import DoesNotFit
from placement.ledger.transactions import Ledger
from placement.ledger.values import Write
from placement.ledger.vocabulary import Kind
from placement.scheduler.model import Inventory

pytestmark = pytest.mark.both_databases


class Undone(Exception):
    pass


@pytest.fixture
def workers(database_url):
    pair = [Ledger(open_database(database_url)) for _ in range(2)]
    yield pair
    for ledger in pair:
        ledger.database.close()


def add_node(ledger, name, cpus=8):
    with ledger.write() as tx:
        providers.create(tx, name, name, inventories={"VCPU": Inventory(cpus)})


def take(ledger, node, cpus, consumer=None, **options):
    with ledger.write() as tx:
        allocations.write(tx, [Write(consumer or str(uuid4()), {node: {"VCPU": cpus}})], **options)


def used(ledger):
    snapshot = ledger.current().snapshot
    return dict(zip(snapshot.index.uuids, snapshot.used("VCPU").tolist(), strict=True))


def test_a_reader_reloads_only_what_changed_in_one_statement(workers, monkeypatch):
    writer, reader = workers
    add_node(writer, "a")
    add_node(writer, "b")
    assert used(reader) == {"a": 0, "b": 0}
    before, statements, execute = reader.current().snapshot, [], statement._execute

    take(writer, "a", 3)
    monkeypatch.setattr(statement, "_execute", lambda *sent: statements.append(1) or execute(*sent))
    after = reader.current().snapshot

    assert len(statements) == 1
    assert after.providers["b"] is before.providers["b"]
    assert after.index is before.index
    assert (before.used("VCPU").tolist(), after.used("VCPU").tolist()) == ([0, 0], [3, 0])


def test_a_write_is_unseen_until_it_commits_and_for_ever_if_it_does_not(workers):
    ledger, _ = workers
    add_node(ledger, "a")
    with suppress(Undone), ledger.write() as tx:
        allocations.write(tx, [Write("c", {"a": {"VCPU": 2}})])
        assert tx.snapshot.providers["a"].used == {"VCPU": 2}
        assert used(ledger) == {"a": 0}
        raise Undone
    assert used(ledger) == {"a": 0}


def test_a_failed_savepoint_is_undone_alone(workers):
    ledger, other = workers
    add_node(ledger, "a")
    with ledger.write() as tx:
        allocations.write(tx, [Write("kept", {"a": {"VCPU": 2}})])
        with suppress(Undone), tx.savepoint():
            allocations.write(tx, [Write("tried", {"a": {"VCPU": 6}})])
            raise Undone
        allocations.write(tx, [Write("later", {"a": {"VCPU": 1}})])
        assert set(consumers.on_providers(tx.connection, ["a"])) == {"kept", "later"}
    assert used(ledger) == used(other) == {"a": 3}


@pytest.mark.parametrize("writes_after_restore", [0, 2, 5])
def test_a_restored_database_is_noticed_whatever_its_revision(workers, writes_after_restore):
    writer, reader = workers
    add_node(writer, "a")
    add_node(writer, "b")
    with writer.database.read() as connection:
        backup = {t: connection.execute(select(t)).mappings().all() for t in metadata.sorted_tables}
    take(writer, "a", 3)
    add_node(writer, "c")
    assert used(reader) == {"a": 3, "b": 0, "c": 0}

    with writer.database.write() as connection:
        for table in reversed(backup):
            connection.execute(delete(table))
        for table, rows in backup.items():
            if rows:
                connection.execute(insert(table), rows)
    for _ in range(writes_after_restore):
        take(writer, "b", 1)

    assert used(reader) == {"a": 0, "b": writes_after_restore}


def test_an_excess_may_be_kept_or_shrunk_but_only_a_fact_may_grow_it(workers):
    ledger, _ = workers
    add_node(ledger, "a", cpus=4)
    take(ledger, "a", 7, "guest", force=True)
    take(ledger, "a", 7, "guest")
    take(ledger, "a", 6, "guest")
    for consumer, cpus in (("guest", 7), ("another", 1)):
        with pytest.raises(DoesNotFit, match="6 of 4 are in use"):
            take(ledger, "a", cpus, consumer)
    assert used(ledger) == {"a": 6}


def test_after_random_writes_every_copy_equals_a_fresh_load(workers):
    rng, names = random.Random(1), "abcde"

    def change(tx):
        name, trait = rng.choice(names), f"CUSTOM_{rng.choice('XY')}"
        match rng.randrange(8):
            case 0:
                providers.create(tx, name, name, inventories={"VCPU": Inventory(8)})
            case 1:
                providers.delete(tx, providers.get(tx.snapshot, name))
            case 2:
                providers.set_parent(
                    tx, providers.get(tx.snapshot, name), rng.choice([None, *names])
                )
            case 3:
                custom_names.ensure(tx, Kind.TRAIT, [trait])
                providers.set_traits(tx, providers.get(tx.snapshot, name), [trait])
            case 4:
                custom_names.remove(tx, Kind.TRAIT, trait)
            case 5:
                tx.put(replace(providers.get(tx.snapshot, name), labels={"n": rng.random()}))
            case _:
                held = rng.choice([{}, {name: {"VCPU": rng.randint(1, 6)}}])
                allocations.write(tx, [Write(rng.choice("123"), held)])

    accepted = 0
    for _ in range(300):
        try:
            with suppress(Undone), rng.choice(workers).write() as tx:
                change(tx)
                if rng.random() < 0.1:
                    raise Undone
            accepted += 1
        except Refusal:
            pass
        fresh, ledger = Ledger(workers[0].database), rng.choice(workers)
        assert ledger.current().snapshot.providers == fresh.current().snapshot.providers
        assert ledger.current().vocabulary.names == fresh.current().vocabulary.names
        assert used(ledger) == used(fresh)
    assert accepted > 100
