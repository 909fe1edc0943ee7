"""GET /metrics. In this process all apps share their counters, so tests look at increases."""

import math

import psutil
import pytest

from placement.store import pausing
from tests.support.metrics import Scrape
from tests.support.server import Server, wait_until
from tests.sync.conftest import SMALL, add_small


@pytest.mark.both_databases
def test_gauges_follow_the_books(make_lab):
    lab = make_lab(1, pools={"gold": ["pve1"]}, reserved_memory_mb=0, allow_create=True)
    before = Scrape(lab.api)
    assert before.values("sync_age_seconds", cluster="lab") == [math.inf]
    assert before.values("sync_state", state="stale") == [1]
    assert before.values("paused") == before.values("queue_length") == [0]

    add_small(lab, 100, "pve1")
    template = lab.cluster.add_file("local:vztmpl/debian.tar.zst")
    lab.sync()
    lab.api.claim("built", SMALL, create={"type": "lxc", "ostemplate": template}).ok()
    lab.api.claim("large", {"MEMORY_MB": "60G"}, wait=True).ok()
    with lab.site.ledger.write() as tx:
        pausing.pause(tx, "For a test.")
    lab.clock.advance(7)

    now, memory = Scrape(lab.api), {"resource_class": "MEMORY_MB"}
    for kind, labels in (("node", {"cluster": "lab", "node": "pve1"}), ("pool", {"pool": "gold"})):
        figures = ("capacity", "used", "pending", "excess")
        shown = [now.values(f"{kind}_{figure}", **labels, **memory) for figure in figures]
        assert shown == [[65536], [8192], [4096], [0]]
    assert now.values("storage_used", storage="local-lvm") == [40]
    assert now.values("sync_age_seconds") == now.values("oldest_job_age_seconds") == [7]
    for name, labels in (
        ("sync_state", {"state": "ok"}),
        ("node_enabled", {}),
        ("node_guests", {}),
        ("claims", {"state": "creating"}),
        ("jobs", {"state": "running"}),
        ("queue_length", {}),
        ("paused", {}),
    ):
        assert now.values(name, **labels) == [1], name


def test_claims_are_counted_by_outcome_and_no_label_comes_from_a_client(site):
    site.api.add_provider("node", VCPU=4)
    api, before = site.as_role("claimer", "zebra"), Scrape(site.api)
    for name, cpus in (("zebra1", 3), ("zebra1", 3), ("zebra2", 3), ("zebra3", 3), ("zebra4", "x")):
        api.claim(name, {"VCPU": cpus})
    api.put("/claims/zebra5?dry_run=Yes", {"resources": {"VCPU": 1}}).ok()
    api.with_token("zebra").claim("zebra6", {"VCPU": 1})
    api.get("/zebra")
    api.request("ZEBRA", "/claims/zebra1")

    after = Scrape(api)

    def increase(name, **labels):
        return after.total(name, **labels) - before.total(name, **labels)

    expected = {"created": 1, "repeated": 1, "not_enough_resources": 2, "invalid": 1, "denied": 1}
    assert {each: increase("claim_requests_total", outcome=each) for each in expected} == expected
    assert increase("claim_requests_total") == 6
    assert increase("request_duration_seconds_count", method="PUT", route="/claims/<name>") == 7
    assert increase("requests_total", route="other", status="404") == 1
    assert "zebra" not in after.text.lower()


def test_counts_add_up_over_workers_and_outlive_them(tmp_path, database_url):
    server = Server(tmp_path, database_url, {"log_level": "debug"})
    server.environment["TMPDIR"] = str(tmp_path)

    def workers_that_answered():
        lines = (line for line in server.log.splitlines() if "GET /traits 200" in line)
        return {int(line.partition("[")[2].split()[0]) for line in lines}

    def counted():
        return Scrape(server.api).total("requests_total", route="/traits")

    with server:
        master = psutil.Process(server.process.pid)
        wait_until(lambda: len(master.children()) == 2)
        first, second = master.children()
        for resting in (first, second):  # So that the other one must answer.
            resting.suspend()
            wait_until(lambda: resting.status() == psutil.STATUS_STOPPED)  # noqa: B023
            for _ in range(5):
                server.api.get("/traits").ok()
            # A request is counted and logged after its reply.
            wait_until(lambda: server.log.count("GET /traits 200") % 5 == 0)
            resting.resume()
        assert workers_that_answered() == {first.pid, second.pid}
        assert [counted() for _ in range(4)] == [10] * 4

        first.kill()
        first.wait(60)
        assert counted() == 10

        assert list(tmp_path.glob("pve-placement-metrics-*"))
        server.process.terminate()
        server.process.wait(60)
        assert not list(tmp_path.glob("pve-placement-metrics-*"))
