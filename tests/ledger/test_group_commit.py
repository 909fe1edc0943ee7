"""Writers that wait share a commit, fail alone, and take turns by project."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from types import SimpleNamespace

import pytest
from sqlalchemy import exc, insert, select, text

from placement import turns
from placement.db import group_commit
from placement.db.backend import DatabaseUnavailable
from placement.db.schema import open_database
from placement.db.statement import insert_rows
from placement.db.tables.service import gaps
from placement.errors import Conflict
from placement.ledger.transactions import Ledger
from placement.proxmox.reader import Reader
from placement.store import identifiers
from placement.store.clusters import CLUSTERS, Cluster
from placement.turns import Turnstile, party
from tests.support.server import wait_until
from tests.support.site import Clock

pytestmark = pytest.mark.both_databases


@pytest.fixture
def ledger(database_url, monkeypatch):
    monkeypatch.setattr(group_commit, "OPEN_SECONDS", 60)
    opened = Ledger(open_database(database_url))
    yield opened
    opened.database.close()


def stored(ledger):
    with ledger.database.read() as connection:
        return sorted(connection.scalars(select(gaps.c.start)))


def add(tx, number):
    insert_rows(tx.connection, gaps, [{"start": number, "end": number}])


def in_line(ledger, *bodies, long=()):
    """Have each body wait behind the first. Gives what each raised, or saw stored as it left."""
    lined_up, began = threading.Event(), threading.Event()

    def write(index):
        try:
            with ledger.write(is_long=index in long) as tx:
                began.set()
                lined_up.wait()
                bodies[index](tx)
        except Exception as error:
            return error, stored(ledger)
        return None, stored(ledger)

    with ThreadPoolExecutor(len(bodies)) as pool:
        futures = []
        for index in range(len(bodies)):
            futures.append(pool.submit(write, index))
            began.wait()
            wait_until(lambda index=index: ledger._writers._turns.length == index)
        lined_up.set()
    return [each.result() for each in futures]


def test_waiting_writers_share_a_commit_and_none_is_answered_before_it(ledger):
    seen, before = [], ledger.current().revision

    def body(number):
        return lambda tx: (add(tx, number), seen.append((tx.revision - before, stored(ledger))))

    assert in_line(ledger, *map(body, (1, 2, 3))) == [(None, [1, 2, 3])] * 3
    assert seen == [(1, []), (2, []), (3, [])]
    assert ledger.current().revision == before + 3


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_refused_member_is_undone_alone(ledger, place):
    def refused(tx):
        add(tx, 9)
        if tx.connection.dialect.name == "postgresql":
            add(tx, 9)  # Deferred, and never sent.
        raise Conflict("No.")

    bodies = [lambda tx: add(tx, 1), lambda tx: add(tx, 2)]
    bodies.insert(place, refused)
    errors = [error for error, _ in in_line(ledger, *bodies)]
    assert [type(each) for each in errors].index(Conflict) == place
    assert (errors.count(None), stored(ledger)) == (2, [1, 2])


@pytest.mark.parametrize("place", [0, 1])
def test_a_write_that_the_database_rejects_fails_only_its_member(ledger, place):
    bodies = [lambda tx: add(tx, 1), lambda tx: add(tx, 2)]
    bodies.insert(place, lambda tx: (add(tx, 9), add(tx, 9)))
    errors = [error for error, _ in in_line(ledger, *bodies)]
    assert isinstance(errors.pop(place), exc.IntegrityError)
    assert (errors, stored(ledger)) == ([None, None], [1, 2])


def test_a_member_that_sends_nothing_undoes_nothing_of_the_one_before(ledger):
    def refused(tx):
        raise Conflict("No.")

    def unsendable(tx):
        CLUSTERS.one(tx.connection, name="\ud800")

    bodies = [lambda tx: add(tx, 1), refused, lambda tx: add(tx, 2), unsendable]
    errors = [type(error) for error, _ in in_line(ledger, *bodies, lambda tx: add(tx, 3))]
    assert errors == [type(None), Conflict, type(None), UnicodeEncodeError, type(None)]
    assert stored(ledger) == [1, 2, 3]


def test_members_get_different_numbers_and_a_refused_one_gives_its_back(ledger):
    def take(tx):
        given.append(identifiers.next_free(tx, "vmid lab", [(100, 199)]))
        identifiers.hold(tx, f"holder {len(given)}", [("vmid lab", given[-1])])

    def found_in_use(tx):
        identifiers.hold(tx, "a guest", [("vmid lab", 102), ("vmid lab", 135)])

    def refused(tx):
        take(tx)
        raise Conflict("No.")

    given = []
    in_line(ledger, take, refused, take, found_in_use, lambda tx: [take(tx) for _ in range(40)])
    in_line(ledger, take)
    assert given == [100, 101, 101, *range(103, 135), *range(136, 145)]


def test_when_the_group_is_lost_no_member_is_told_otherwise(ledger):
    def refused(tx):
        raise Conflict("It would not fit beside the first.")

    def outage(tx):
        raise exc.OperationalError("COMMIT", None, OSError("The disk is full."))

    found = in_line(ledger, lambda tx: add(tx, 1), refused, outage, lambda tx: add(tx, 4))
    assert [type(error) for error, _ in found] == [*[DatabaseUnavailable] * 3, type(None)]
    assert "The disk is full" in found[0][0].detail
    assert stored(ledger) == [4]


def test_long_work_lets_those_before_it_commit_first(ledger):
    seen = []
    in_line(ledger, lambda tx: add(tx, 1), lambda tx: seen.extend(stored(ledger)), long=[1])
    assert seen == [1]


def test_those_behind_long_work_share_its_commit_but_not_for_long(ledger, monkeypatch):
    clock, seen = Clock(), []
    monkeypatch.setattr(group_commit, "time", SimpleNamespace(monotonic=clock))

    def slow(tx):
        seen.append(stored(ledger))
        add(tx, len(seen))
        clock.advance(group_commit.OPEN_SECONDS)

    in_line(ledger, slow, slow, slow, long=[0])
    assert seen == [[], [], [1, 2]]


def test_a_deferred_write_is_seen_by_the_next_statement(ledger):
    with ledger.write() as tx:
        add(tx, 1)
        assert tx.connection.scalar(text("SELECT count(*) FROM gaps")) == 1
        add(tx, 2)
        with suppress(Conflict), tx.savepoint():
            add(tx, 3)
            raise Conflict("No.")
        tx.connection.execute(insert(gaps), {"start": 4, "end": 4})
    assert stored(ledger) == [1, 2, 4]


def test_projects_take_turns():
    turnstile, order = Turnstile(), []

    def take(name):
        party.set(name)
        assert turnstile.enter(60)
        order.append(name)
        turnstile.leave()

    assert turnstile.enter(0)
    assert not turnstile.enter(0.01)
    with ThreadPoolExecutor(6) as pool:
        for count, name in enumerate("aaaabc", 1):
            pool.submit(take, name)
            wait_until(lambda count=count: turnstile.length == count)
        turnstile.leave()
    assert "".join(order) == "abcaaa"


def test_a_table_that_is_read_once_follows_every_change(ledger):
    def names(tx):
        return [each.name for each in CLUSTERS.whole(tx.connection)]

    def refused(tx):
        CLUSTERS.save(tx.connection, Cluster("undone"))
        seen.append(names(tx))
        raise Conflict("No.")

    seen = []
    in_line(
        ledger,
        lambda tx: seen.append(names(tx)),
        refused,
        lambda tx: (seen.append(names(tx)), CLUSTERS.add(tx.connection, Cluster("lab"))),
        lambda tx: (seen.append(names(tx)), tx.connection.execute(CLUSTERS.table.delete())),
        lambda tx: seen.append(names(tx)),
    )
    assert seen == [[], ["undone"], [], ["lab"], []]


@pytest.mark.parametrize("error", [None, Conflict("No.")])
def test_reads_of_proxmox_wait_for_the_write_under_way(ledger, monkeypatch, error):
    monkeypatch.setattr(turns, "LONGEST_PAUSE", 60)
    reader, read = Reader(2, 1), []
    with ThreadPoolExecutor(1) as pool:
        with suppress(Conflict), ledger.write():
            reading = pool.submit(reader.each, read.append, [1, 2, 3])
            wait([reading], 0.2)
            assert read == []
            if error:
                raise error
        reading.result(30)
    reader.close()
    assert sorted(read) == [1, 2, 3]


def test_reads_of_proxmox_go_on_beside_a_write_that_hangs(ledger):
    reader, read = Reader(2, 1), []
    with ledger.write():
        reader.each(read.append, [1])
    reader.close()
    assert read == [1]
