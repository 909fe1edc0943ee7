"""The guides work on the demo. .ci/checks/test_slow_guides.py follows the other two."""

import re

import pytest

from placement.config.load import Config
from tests.support.guides import (
    GUIDES,
    blocks_in,
    following,
    nodes_of_guests,
    placements,
    subjects,
    with_snippet,
)
from tests.support.pages import ROOT
from tests.support.site import write_config

NAMES = sorted(page.stem for page in GUIDES.glob("*.md") if page.stem != "README")


@pytest.mark.parametrize("name", NAMES)
def test_the_settings_of_a_guide_are_valid(name, tmp_path):
    settings = {
        "cluster": [{"name": "lab", "urls": ["https://pve1.example.org"], "token": "a@pve!b=c"}],
        "ip_pools": {"prod": {"network": "192.0.2.0/24"}},
    }
    settings["cluster"][0]["pools"] = {"silver": ["pve4"]}
    for language, text in blocks_in(name):
        if language == "toml":
            settings = with_snippet(settings, text)
    write_config(tmp_path / "placement.toml", settings)
    assert len(Config(tmp_path / "placement.toml").settings.clusters) == 1


def test_every_guide_is_followed_by_a_test():
    files = ("tests/test_guides.py", ".ci/checks/test_slow_guides.py")
    tests = "".join((ROOT / file).read_text() for file in files)
    assert sorted(re.findall(r'following\("([\w-]+)"', tests)) == NAMES


def test_ci_runners_are_built_and_leave_nothing_behind(tmp_path):
    with following("ci-runners", tmp_path) as demo:
        assert "Testing on 192.0.2.11" in demo.printed
        assert re.search(r"^node +pve[45]$", demo.printed, re.M)
        assert len(subjects(demo, "destroyed")) == 2
        assert placements(demo, "ci") == {}


def test_the_spare_capacity_is_kept(tmp_path):
    with following("survive-a-node", tmp_path) as demo:
        assert "tolerate_node_failures" in demo.printed
        assert "Refused, with status 3" in demo.printed
        today, grown = re.findall(r"(\d+) more fit in lab, with 1 node to spare", demo.printed)
        assert 0 < int(today) < int(grown)


def test_a_rebalancing_parts_the_runners_and_leaves_the_databases(tmp_path):
    with following("rebalance", tmp_path) as demo:
        assert "A rule is broken" in demo.printed
        nodes = nodes_of_guests(demo)
        assert nodes["ci-runner-1"] != nodes["ci-runner-2"]
        assert (nodes["postgres-1"], nodes["postgres-2"]) == ("pve1", "pve2")
        assert len(subjects(demo, "move_confirmed")) == 3


def test_each_gpu_goes_to_one_claim_and_the_next_waits(tmp_path):
    with following("gpus", tmp_path) as demo:
        assert demo.printed.startswith("3 more fit")
        assert "CUSTOM_PCI_GPU pve5 ░░░░░░ 0/2" in " ".join(demo.printed.split())
        assert subjects(demo, "queued") == ["train-4"]
        nodes = sorted(place["node"] for place in placements(demo).values())
        assert nodes == ["pve4", "pve5", "pve5"]


def test_a_guest_is_built_on_its_pools_vlan(tmp_path):
    with following("vlans", tmp_path) as demo:
        built = placements(demo)["proxy-2"]
        assert (built["ip"], built["bridge"], built["vlan"]) == ("198.51.100.11", "vmbr1", 30)
        assert built["node"] in ("pve1", "pve2", "pve3")
        assert subjects(demo, "created") == ["proxy-2"]


def test_a_team_gets_its_guests_and_is_held_to_its_quota(tmp_path):
    with following("teams", tmp_path) as demo:
        assert "Refused, with status 3" in demo.printed
        assert {"gitlab", "preview-1"} <= placements(demo, "dev").keys()
        quota = demo.api.get("/quotas").ok()["quotas"]["dev"]
        assert quota["resources"]["MEMORY_MB"]["used"] == 102 * 1024
