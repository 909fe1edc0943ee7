"""The guides that take long on the demo, or need OpenTofu and Ansible."""

import os
import sys
from pathlib import Path

from example_tools import tools

from tests.support.guides import following, nodes_of_guests, placements, subjects


def test_patch_night_reboots_one_node_and_its_guests_come_back(tmp_path):
    with following("patch-night", tmp_path) as demo:
        assert "Patching pve5" in demo.printed
        assert subjects(demo, "rebooted") == ["lab/pve5"]
        assert list(nodes_of_guests(demo).values()).count("pve5") == 5
        assert subjects(demo, "move_confirmed").count("lab/125") == 4


def test_opentofu_and_ansible_claim_their_places(tmp_path):
    folders = Path(sys.executable).parent, tools() / "conda/bin", tools() / "pypi/bin"
    variables = {
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "TF_CLI_CONFIG_FILE": str(tools() / "conda/offline.tfrc"),
        "TF_CLI_ARGS_apply": "-auto-approve",
        "TF_CLI_ARGS_destroy": "-auto-approve",
        "ANSIBLE_HOME": str(tmp_path / "ansible"),
        "LC_ALL": "C.UTF-8",
    }
    with following("provision", tmp_path, **variables) as demo:
        assert sorted(subjects(demo, "released")) == ["app-1", "app-2", "db-1"]
        placed = placements(demo)
        assert len({place["vmid"] for place in placed.values()}) == 20
        assert placed["db-1"]["node"] != placed["db-2"]["node"]
