"""Replicas that differ say so, and one that a migration has left behind writes nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from placement.db import schema
from placement.db.database import Database
from placement.store import replicas
from tests.support.site import Site

SMALL = {"VCPU": 1}


def problems(site):
    return site.api.get("/healthz").ok()["problems"]


def announce(*sites):
    for chore in (chore for site in sites for chore in site.service.chores()):
        chore.run()


@pytest.mark.both_databases
def test_replicas_whose_settings_differ_say_so_until_they_agree_or_one_is_gone(site, tmp_path):
    (tmp_path / "other").mkdir()
    own = {"bind": "127.0.0.1:9", "workers": 7, "state_dir": str(tmp_path), "log_level": "debug"}
    other = Site(tmp_path / "other", site.settings["database"], site.settings | own, site.clock)
    announce(site, other)
    assert problems(site) == problems(other) == []

    other.configure(quotas={"ci": {"claims": 1}}, default_hold="2h")
    announce(other)
    for each in (site, other):
        [problem] = problems(each)
        assert problem["code"] == "placement.replicas_differ"
        assert problem["message"].endswith("other settings than this one: default_hold, quotas.")
    assert "127.0.0.1:9" in problems(site)[0]["message"]
    assert site.api.get("/healthz").ok()["status"] == "degraded"

    site.configure(quotas={"ci": {"claims": "1"}}, default_hold=7200)
    assert problems(site) == []
    site.configure(default_hold=60)
    assert problems(site)
    other.close()
    site.clock.advance(replicas.GONE_AFTER + 1)
    assert problems(site) == []


@pytest.mark.both_databases
def test_a_worker_stops_writing_once_its_database_is_migrated(site, database_url, monkeypatch):
    node = site.api.add_provider("pve", VCPU=8)
    site.api.claim("before", SMALL).ok()
    newer, waiting = Database(database_url), []

    def migrate(config, to):
        config.attributes["connection"].execute(text("UPDATE schema_version SET version_num = '9'"))
        monkeypatch.undo()
        waiting.append(pool.submit(site.api.claim, "during", SMALL))

    known = ["9", *schema.known_versions()]
    monkeypatch.setattr(schema, "known_versions", lambda: known)
    monkeypatch.setattr(schema.command, "upgrade", migrate)
    with ThreadPoolExecutor(1) as pool, schema.changing_schema(newer) as connection:
        schema.upgrade(connection, "the database")
    for answer in (
        waiting[0].result(),
        site.api.delete("/claims/before"),
        site.api.get("/healthz"),
    ):
        assert (answer.status, answer.code) == (503, "placement.database_migrated")
    assert "now in format 9" in answer.error["detail"]
    assert site.api.usage(node) == SMALL
