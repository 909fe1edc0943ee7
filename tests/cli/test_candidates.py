"""`candidates` judges as `claim` does."""

import pytest

from placement.cli.claims import claim
from placement.cli.nodes import candidates

SIZE = "--cpus 1 --memory 1G --disk 8G"


def places(cli, options):
    found = cli.json(f"candidates {SIZE} {options}")["candidates"]
    return [(each["node"], each["storage"]) for each in found]


def test_it_lacks_only_the_options_that_choose_no_free_place():
    lacking = {each.name for each in claim.params} - {each.name for each in candidates.params}
    assert lacking == {
        *("ssh_keys_file", "password_file", "adopt", "priority", "preempt"),
        *("hold", "on_lapse", "max_age", "expire_when_stopped", "wait"),
        *("detach", "timeout", "dry_run", "explain"),
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--node pve2 --storage local-lvm", {("lab/pve2", "local-lvm")}),
        ("--storage ceph --ip-pool prod", {("lab/pve1", "ceph"), ("lab/pve3", "ceph")}),
        ("--group web --storage ceph", {("lab/pve3", "ceph")}),
        ("--group web --policy affinity --storage ceph", None),
        ("--template debian", {("lab/pve2", "local-lvm")}),
        ("--pool gold --storage local-lvm --extra-disk ceph:5G", {("lab/pve3", "local-lvm")}),
    ],
)
def test_the_first_is_where_the_claim_goes(cli, lab, options, expected):
    lab.cluster.add_storage("ceph", 1000, shared=True, nodes=["pve1", "pve3"])
    lab.cluster.add_guest(9000, "pve2", name="debian", disk_gb=4, template=True)
    lab.sync()
    policy = "anti-affinity" if expected else "affinity"
    cli.json(f"claim first {SIZE} --node pve1 --group web --policy {policy}")

    found = places(cli, options)
    assert set(found) == (expected or {("lab/pve1", "ceph")})
    at = cli.json(f"claim second {SIZE} {options}")["placement"]
    assert found[0] == (f"lab/{at['node']}", at["storage"])


class TestWithRulesAndQuotas:
    @pytest.fixture
    def lab(self, make_lab):
        rules = {"db": {"match": {"name": "db-*"}, "required": ["CUSTOM_POOL_GOLD"]}}
        top = {"rules": rules, "quotas": {"full": {"claims": 0}}}
        lab = make_lab(pools={"gold": ["pve3"]}, top=top)
        lab.sync()
        return lab

    def test_a_rule_matches_the_name(self, cli):
        assert len(places(cli, "--name web-1")) == 3
        assert len(places(cli, "--limit 2")) == 2
        assert places(cli, "--name db-1") == [("lab/pve3", "local-lvm")]

    def test_a_used_up_quota_gives_none_and_says_so(self, cli):
        ended = cli(f"candidates {SIZE} --project full")
        assert (ended.status, "No node fits." in ended.out, "quota" in ended.out) == (0, True, True)


class TestWithANodeToSpare:
    @pytest.fixture
    def lab(self, make_lab):
        lab = make_lab(tolerate_node_failures=1)
        lab.cluster.add_storage("ceph", 1000, shared=True)
        for vmid, node in [(100, "pve1"), (101, "pve2")]:
            lab.cluster.add_guest(vmid, node, memory_mb=40 * 1024, storage="ceph")
        lab.sync()
        return lab

    def test_room_that_a_failover_needs_is_not_offered(self, cli):
        found = cli.json("candidates --memory 40G --disk 8G --storage ceph")
        assert (found["candidates"], found["explanation"]["fit"]) == ([], 0)
        assert "only in capacity that a failover needs" in found["explanation"]["summary"]
