import math

import pytest

from placement.upkeep import audit
from tests.operations.support import JobLab

pytestmark = pytest.mark.both_databases


@pytest.fixture
def busy(make_site):
    site = make_site(ip_pools={"lan": {"network": "192.0.2.0/24"}})
    site.api.add_provider("pve1", traits=["CUSTOM_GOLD"], VCPU=8)
    site.api.add_provider("pve2", VCPU=8)
    site.api.claim("web", {"VCPU": 2}, ip_pool="lan").ok()
    site.api.post("/claims/web/move").ok()
    return site


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("UPDATE allocations SET amount = 3", "but its allocations are {'VCPU': 3}"),
        ("UPDATE providers SET stamp = 1", "do not add up"),
        ("UPDATE providers SET root_uuid = 'x'", "has the wrong root"),
        ("UPDATE providers SET inventories = '{}'", "no such inventory"),
        ("DELETE FROM custom_names", "uses CUSTOM_GOLD, which does not exist"),
        ("DELETE FROM allocations", "2 consumers hold nothing"),
        ("DELETE FROM consumers WHERE type = 'INSTANCE'", "is held, but holds nothing"),
        ("DELETE FROM consumers WHERE type = 'MIGRATION'", "does not hold its source"),
        ("UPDATE claims SET state = 'lapsed'", "still holds resources"),
        ("DELETE FROM identifiers", "its own VMID and address"),
        ("DELETE FROM claims", "holds resources for the claim web, which is gone"),
    ],
)
def test_each_kind_of_damage_is_named(busy, run, damage, fault):
    with busy.ledger.database.write() as connection:
        connection.exec_driver_sql(damage)
    checked = run("db", "check", "--config", busy.config_file)
    assert (checked.status, fault in checked.out) == (1, True), checked.out


def test_an_excess_is_noted_but_is_no_fault(busy, run):
    busy.api.set_on_provider(busy.api.providers()["pve1"], "inventories", {"VCPU": {"total": 1}})
    checked = run("db", "check", "--config", busy.config_file)
    assert checked.status == 0
    assert "Note: pve1 is over its capacity by 1 VCPU." in checked.out


def test_work_that_is_under_way_is_no_fault(make_lab):
    job_lab = JobLab(make_lab(2, allow_destroy=True))
    job_lab.put("late", hold="1s").ok()
    job_lab.run_guest("victim", 40, nodes=["pve1"], preemptible=True)
    job_lab.cluster.add_guest(100, "pve1")
    job_lab.sync(after=10)
    job_lab.cluster.task_seconds = math.inf
    job_lab.cluster.migrate_guest(100, "pve2")
    job_lab.sync()
    assert job_lab.put("urgent", 40, nodes=["pve1"], priority=1, preempt=True).status == 202
    assert (job_lab.state("late"), job_lab.api.delete("/claims/late?destroy=true").status) == (
        "lapsed",
        202,
    )
    assert audit.faults(job_lab.site.ledger) == []
