import logging

import pytest

from placement import tokens
from placement.api.routing import ROUTES, parameters_as_of
from placement.model.claim import MARKER_PREFIX
from tests.guards.routes import ADMIN, ANYONE, CLAIMER, READER, TABLE, route_of
from tests.support.busy import CONSUMER, CREATE, PASSWORD, SMALL
from tests.support.dumps import tables_of
from tests.support.server import wait_until


def everything(lab):
    """All rows, but for the notes of when a token was used, which come in their own time."""
    tables = tables_of(lab.site.ledger.database)
    return tables | {"tokens": [row | {"last_used_at": None} for row in tables["tokens"]]}


def test_the_table_has_every_route(site):
    covered = {route_of(site.app, row) for row in TABLE}
    assert [f"{each.method} {each.path}" for each in ROUTES if each not in covered] == []


def test_every_route_with_every_kind_of_caller(busy_lab):
    site = busy_lab.site
    revoked = site.as_role("admin", name="former")
    with site.ledger.write() as tx:
        tokens.revoke(tx, "former")
    strangers = [site.api.with_token(None), site.api.with_token("made-up"), revoked]
    by_role = {READER: site.as_role("reader", "owner"), CLAIMER: busy_lab.owner, ADMIN: site.api}

    before = everything(busy_lab)
    for row in TABLE:
        if row.least > ANYONE:
            assert [row.send(api).status for api in strangers] == [401] * 3, row
        for role in range(READER, row.least):
            assert row.send(by_role[role]).status == 403, (row, role)
    assert everything(busy_lab) == before

    for row in TABLE:
        allowed = [api for role, api in by_role.items() if role >= row.least]
        for api in allowed + (strangers if row.least == ANYONE else []):
            answer = row.send(api)
            assert answer.status < 400 or answer.status in (404, 409), (row, answer.content)


def test_another_projects_token_neither_sees_nor_changes_what_is_the_owners(busy_lab):
    other, owner = busy_lab.site.as_role("claimer", "other"), busy_lab.owner

    def owners():
        paths = ("/claims", "/reservations", "/jobs", f"/allocations/{CONSUMER}", "/guests")
        return [owner.get(path).ok() for path in paths]

    before = owners()
    markers = [claim["placement"]["marker"].encode() for claim in before[0]["claims"]]
    for row in TABLE:
        answer, route = row.send(other), route_of(busy_lab.site.app, row)
        assert (answer.status == 403) or row.least < ADMIN, row
        assert not any(marker in answer.content for marker in markers), row
        if route.query and "project" in parameters_as_of(row.version, route.query):
            for project in ("owner", "*"):
                path = f"{row.path}{'&' if '?' in row.path else '?'}project={project}"
                assert row.send(other, path).status == 403, (row, project)
    assert owners() == before


def test_no_secret_shows_anywhere(busy_lab, caplog):
    lab, owner = busy_lab, busy_lab.owner
    caplog.set_level(logging.DEBUG, "placement")
    # Proxmox may quote a parameter back in its refusal.
    lab.cluster.plan_task("vzcreate", error=f"bad password '{PASSWORD}'")
    shown = [
        owner.claim("second", SMALL, create=CREATE),
        owner.claim("huge", {"VCPU": 999}, create=CREATE),
        owner.claim("typo", SMALL, create=CREATE | {"pasword": PASSWORD}),
        owner.claim("odd", SMALL, create=CREATE | {"password": [PASSWORD]}),
        owner.put("/claims/cut", b'{"create": {"password": "%b"' % PASSWORD.encode()),
        owner.with_token(owner.token + "x").get("/claims"),
    ]

    def built():
        lab.site.run("jobs")
        return {
            lab.api.get(f"/claims/{name}?project=owner").json["status"]["state"]
            for name in ("build", "second")
        } == {"bound", "failed"}

    wait_until(built)
    reads = [row.path.partition("?")[0] for row in TABLE if row.method == "GET"]
    shown += [api.get(path) for path in reads for api in (owner, lab.api)]

    text = (
        caplog.text
        + "".join(f"{each.headers}{each.content}" for each in shown)
        + str(everything(lab))
    )
    assert "bad password '***'" in text
    for secret in (PASSWORD, owner.token, lab.cluster.access.token_value):
        assert secret not in text

    # A marker is its project's to see, but only in the claim itself.
    beside = ("/events", "/jobs", "/guests", "/nodes", "/metrics", "/healthz", "/ui/", "/ui/events")
    text = caplog.text + "".join(lab.api.get(path).content.decode() for path in beside)
    assert ("PUT /claims/second 201" in text, MARKER_PREFIX in text) == (True, False)


@pytest.mark.both_databases
def test_a_revocation_reaches_every_worker_at_once(serve):
    replicas = [serve(workers=1), serve(workers=1)]
    secret = replicas[0].command("tokens", "create", "ci").stdout.strip()

    def statuses():
        return [each.api.with_token(secret).get("/claims").status for each in replicas]

    assert statuses() == [200, 200]
    assert replicas[0].command("tokens", "revoke", "ci").returncode == 0
    assert statuses() == [401, 401]
