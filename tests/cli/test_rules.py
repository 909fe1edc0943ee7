import csv
import json

import pytest

from tests.support.api import holding


@pytest.fixture
def tagged(lab):
    for vmid, node in ((100, "pve1"), (101, "pve1")):
        lab.cluster.add_guest(vmid, node, name=f"db-{vmid}", pool="shop", config={"tags": "db"})
    lab.configure(node={f"pve{n}": {"labels": {"rack": n // 3}} for n in (1, 2, 3)})
    lab.site.configure(
        rules={"db": {"match": {"tag": "db"}, "policy": "anti-affinity"}},
        quotas={"shop": {"claims": 4, "resources": {"MEMORY_MB": "8G"}, "storages": ["local-lvm"]}},
    )
    lab.sync()
    return lab


def test_violations_fail_until_a_rebalancing_has_mended_them(cli, tagged):
    broken = cli("violations")
    told = "lab/100 (db-100) and lab/101 (db-101) are on pve1"
    assert (broken.status, told in broken.out) == (8, True)
    [move] = cli.json("rebalance --dry-run")["moves"]
    tagged.cluster.move_guest(move["vmid"], move["target"])
    tagged.sync(after=1)
    assert cli.json("violations") == {"violations": []}


def test_racks_are_named_in_claims_nodes_and_the_failover_check(cli, tagged):
    claim = "claim --cpus 1 --group g --across rack"
    assert {cli.json(claim, name)["placement"]["node"] for name in "ab"} == {"pve2", "pve3"}
    assert (cli(claim, "c").status, cli("claim d --cpus 1 --across rack").status) == (3, 2)
    assert "rack=1" in cli("nodes").out
    failover = cli("failover --across rack")
    assert (failover.status, "0 (pve1, pve2)" in failover.err) == (8, True)


def test_guests_are_adopted_counted_and_released(cli, tagged):
    assert cli("adopt").status == 2
    tried = cli("adopt --tag db --proxmox-pool shop --project shop --dry-run").out
    assert ("dry run" in tried, tried.splitlines()[1].endswith("would be adopted")) == (True, True)
    assert cli.json("claim first --adopt 100 --project shop")["resources"]["MEMORY_MB"] == 1024
    adopted = cli("adopt --name 'db-*' --vmid 100,101 --project shop").out
    assert ("db-101" in adopted, "has a claim" in adopted) == (True, True)
    assert "shop db" in " ".join(cli("guests --tag DB --proxmox-pool shop").out.split())
    assert cli("usage --by tag").out.splitlines()[1].split() == ["db", "2", "2", "2G", "16G"]
    shown = " ".join(cli("quotas").out.split())
    assert ("shop memory 2G 8G" in shown, "shop storages local-lvm" in shown) == (True, True)
    for line, variables in (
        ("quotas", {"QUOTAS_0_PROJECT=shop", "QUOTAS_0_RESOURCES_MEMORY_MB_USED=2048"}),
        ("usage --by tag", {"USAGE_0_NAME=db", "USAGE_0_GUESTS=2"}),
        ("violations", {"VIOLATIONS_COUNT=1", "VIOLATIONS_0_VMIDS_0=100"}),
    ):
        assert variables <= set(cli(f"{line} --format env").out.splitlines()), line

    refused = cli("release first nothing --destroy --project shop --format json")
    assert (refused.status, "first: " in refused.err) == (6, True)
    assert [each["released"] for each in json.loads(refused.out)] == [False, True]
    assert cli("release first db-101 --project shop").out.count("Released") == 2
    assert cli.json("claims --project shop") == []


def test_names_stay_text_in_csv(cli, lab):
    name = '=cmd|"x",1'
    held = holding({lab.uuid("pve1"): {"MEMORY_MB": 512}}, project=name)
    lab.api.put("/allocations/44444444-0000-4000-8000-444444444444", held).ok()
    assert list(csv.reader(cli("usage --format csv").out.splitlines())) == [
        ["project", "guests", "VCPU", "MEMORY_MB", "DISK_GB"],
        [f"'{name}", "1", "0", "512", "0"],
    ]
    assert cli("nodes --format csv").status == 2


def test_a_token_is_made_to_expire(run, lab):
    config = ["--config", str(lab.site.config_file), "--format", "json"]
    made = json.loads(run("tokens", "create", "ci", "--expires-in", "90d", *config).out)
    [listed] = json.loads(run("tokens", "list", *config).out)
    assert (listed["expires_at"], listed["last_used_at"]) == (made["expires_at"], None)
    assert made["expires_at"] > listed["created_at"]
    for slip in ("90", "0s"):
        assert run("tokens", "create", "x", "--expires-in", slip, *config).status == 2


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (
            {"match": {"tag": "nope"}, "pinned": True},
            "other matches no guest: none has the tag nope",
        ),
        ({"policy": "affinity"}, "db contradicts the rule other: lab/100, lab/101"),
        ({"required": "CUSTOM_POOL_BULK_1"}, "other contradicts the HA rule fast: lab/100 "),
        ({"required": "CUSTOM_POOL_GLD"}, "Did you mean CUSTOM_POOL_GOLD?"),
        ({"policy": "affinity", "across": "room"}, "no node has that label"),
        ({"required": "CUSTOM_POOL_GOLD,CUSTOM_POOL_BULK_1"}, "in lab, where no node meets it"),
        ({"pinned": True}, "pins 100, but HA may move them"),
        ({"policy": "affinity", "across": "rack"}, "contradicts no other"),
    ],
)
def test_the_doctor_reports_rules_that_cannot_work(run, tagged, other, words):
    tagged.cluster.add_ha_rule("fast", [100], nodes="pve2,pve3", strict=1)
    rules = tagged.site.settings["rules"] | {"other": {"match": {"name": "db-*"}} | other}
    tagged.site.configure(rules=rules)
    found = json.loads(
        run("doctor", "--config", str(tagged.site.config_file), "--format", "json").out
    )
    assert any(words in each["message"] for each in found if each["check"] == "rules"), found


def test_a_repeated_filter_of_guests_means_any_of_its_values(cli, tagged):
    listed = cli.json("guests --tag db --tag web --proxmox-pool shop --proxmox-pool it")
    assert [each["vmid"] for each in listed] == [100, 101]


def test_a_mistyped_name_does_not_hold_up_the_release_of_the_others(cli, lab):
    for name in "ab":
        cli.json("claim --cpus 1", name)
    released = cli("release a lab/100 b")
    assert (released.status, released.out.count("Released"), cli.json("claims")) == (2, 2, [])
