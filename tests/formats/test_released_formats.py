"""Every release must open the dumps here, whole. Add one for each new format; never edit one.

`WRITE_FORMAT=1 pytest tests/formats` writes the current format's, if it has none.
"""

import json
import os
from pathlib import Path

import pytest

from placement import tokens
from placement.db import dump_files, dumps, schema
from placement.store import pausing
from placement.upkeep import audit
from tests.support import busy
from tests.support.dumps import document, tables_of

FOLDER = Path(__file__).parent
READS = ("/claims", "/reservations", "/jobs", "/events", "/guests", "/resource_providers")
READS += (f"/allocations/{busy.CONSUMER}", "/usages?project_id=owner")


def still_says(then, now):
    """A later release may add keys to a reply, but keeps those that there were."""
    if isinstance(then, dict):
        return all(key in now and still_says(value, now[key]) for key, value in then.items())
    if isinstance(then, list):
        return len(then) == len(now) and all(map(still_says, then, now))
    return then == now


def write_dump(lab, path):
    owner = busy.fill(lab)
    owner.claim("dropped", {"VCPU": 1}, ip_pool=next(iter(busy.TOP["ip_pools"]))).ok()
    owner.delete("/claims/dropped").ok()
    for number in range(8):  # So that a cursor is stored.
        owner.claim(f"brief{number}", {"VCPU": 1}).ok()
        owner.delete(f"/claims/brief{number}").ok()
    lab.api.post("/nodes/pve1/drain", {"migrate": True}).ok()
    lab.clock.jump(1000)
    lab.site.run("clock")
    lab.site.term.resign()
    for chore in lab.site.service.chores():
        chore.run()
    with lab.site.ledger.write() as tx:
        pausing.pause(tx, "For the dump.")
        tokens.create(tx, "rotated", tokens.Role.READER, "owner")
        tokens.revoke(tx, "rotated")
        tokens.create(tx, "rotated", tokens.Role.READER, "owner")
    dump = document(path.stem, tables_of(lab.site.ledger.database))
    answers = {read: owner.get(read).ok() for read in READS}
    beside = {"now": lab.clock(), "token": owner.token, "answers": answers}
    path.write_text(json.dumps(dump | beside, indent=1) + "\n")


def test_the_current_format_has_a_dump_with_every_table_filled(make_lab):
    path = FOLDER / f"{schema.known_versions()[0]}.json"
    if not path.exists() and os.environ.get("WRITE_FORMAT"):
        write_dump(make_lab(4, top=busy.TOP, **busy.CLUSTER), path)
    tables = json.loads(path.read_text())["tables"]
    assert {name for name, rows in tables.items() if rows} == set(schema.metadata.tables)


@pytest.mark.both_databases
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_a_released_format_opens_whole_and_works(site, path):
    stored = json.loads(path.read_text())
    site.clock.now = stored["now"]
    with dump_files.read(path) as dump, schema.changing_schema(site.ledger.database) as connection:
        dumps.load(connection, dump, "the test's database")
    site.restart()
    owner = site.api.with_token(stored["token"])

    assert audit.faults(site.ledger) == []
    for read, answer in stored["answers"].items():
        assert still_says(answer, owner.get(read).ok()), read
    web = owner.get("/claims/web").ok()
    assert owner.put("/claims/web", web).ok() == web
    assert owner.post("/claims/mover/move/confirm").ok()["status"]["move"]["state"] == "confirmed"
    assert owner.delete("/claims/web").status == 204
    assert audit.faults(site.ledger) == []
