"""examples/opentofu, run by the real `tofu`."""

import json
import os
import re
import shutil

import pytest
from example_tools import EXAMPLES, claims, run_program, tools, usages

from placement.simulator import Simulator
from placement.simulator.sample import sample_cluster
from tests.support.demo import running_demo
from tests.support.lab import cluster_settings
from tests.support.server import Server, clean_environment, wait_until

SMALL = {"cores": 1, "memory_mb": 1024, "disk_gb": 8, "ip_pool": "prod"}


class Tofu:
    """A copy of the example, with its state."""

    def __init__(self, folder):
        self.folder, self.variables = folder / "opentofu", {}
        left_out = shutil.ignore_patterns(".terraform*", "*.tfstate*")
        shutil.copytree(EXAMPLES / "opentofu", self.folder, ignore=left_out)
        self.environment = clean_environment(
            folder,
            PATH=f"{tools() / 'conda/bin'}:{os.environ['PATH']}",
            TF_CLI_CONFIG_FILE=str(tools() / "conda/offline.tfrc"),
            TF_CLI_ARGS_apply="-auto-approve",
            TF_INPUT="0",
        )
        self.run("init")

    def use(self, service):
        self.variables |= {"placement_url": service.url, "placement_token": service.api.token}

    def run(self, *arguments, status=0):
        (self.folder / "terraform.tfvars.json").write_text(json.dumps(self.variables))
        command = ["tofu", *arguments, "-no-color"]
        return run_program(*command, status=status, cwd=self.folder, env=self.environment)

    def follow_readme(self, heading):
        section = (self.folder / "README.md").read_text().split(f"## {heading}\n")[1]
        commands = section.split("```sh\n")[1].split("```")[0]
        run_program("sh", "-ec", commands, cwd=self.folder, env=self.environment)

    def assert_plan_is_empty(self):
        assert "No changes." in self.run("plan", "-detailed-exitcode")

    def assert_plan_changes_no_resource(self):
        self.run("plan", "-out=plan")
        changes = json.loads(self.run("show", "-json", "plan"))["resource_changes"]
        assert {action for each in changes for action in each["change"]["actions"]} == {"no-op"}

    @property
    def state(self):
        return json.loads((self.folder / "terraform.tfstate").read_text())

    @property
    def placed(self):
        return self.state["outputs"]["placements"]["value"]

    @property
    def vms(self):
        """By name. Each has an `id`, which changes if it is replaced, and its size in `input`."""
        [vms] = [each for each in self.state["resources"] if each["type"] == "terraform_data"]
        return {vm["index_key"]: vm["attributes"] for vm in vms["instances"]}

    @property
    def vm_ids(self):
        return {name: vm["id"] for name, vm in self.vms.items()}


@pytest.fixture
def tofu(tmp_path):
    return Tofu(tmp_path)


@pytest.fixture
def sim():
    with Simulator(sample_cluster()) as simulator:
        yield simulator


def settings_for(sim):
    """As the demo, which offers no way to its Proxmox, but quicker to notice."""
    return {
        "cluster": [cluster_settings(sim, sync_interval=0.3, vanish_grace=0)],
        "ip_pools": {"prod": {"network": "192.0.2.0/24", "gateway": "192.0.2.1"}},
    }


def build_guests(sim, tofu, api):
    """What the Proxmox provider would do."""
    for name, at in tofu.placed.items():
        config = {"ipconfig0": f"ip={at['ip_cidr']}"}
        sim.cluster.add_guest(
            at["vmid"], at["node"], name=name, storage=at["storage"], config=config
        )
    wait_until(lambda: all(claim["status"]["state"] == "bound" for claim in claims(api).values()))


def test_fifty_guests_are_placed_resized_and_released(tofu, tmp_path):
    with running_demo(tmp_path) as demo:
        before = usages(demo.api)
        tofu.use(demo)
        guests = tofu.variables["guests"] = {f"vm-{number}": SMALL for number in range(50)}
        tofu.run("apply", "-parallelism=10")
        placed, vm_ids = tofu.placed, tofu.vm_ids
        assert len({at["vmid"] for at in placed.values()}) == 50
        assert len({at["ip_cidr"] for at in placed.values()}) == 50
        assert len({at["node"] for at in placed.values()}) > 1
        assert placed == {name: claim["placement"] for name, claim in claims(demo.api).items()}
        tofu.assert_plan_is_empty()

        guests["vm-7"] = SMALL | {"memory_mb": "2048"}  # A string, as -var gives it.
        tofu.run("apply")
        assert claims(demo.api)["vm-7"]["resources"]["MEMORY_MB"] == 2048
        assert (tofu.placed, tofu.vm_ids) == (placed, vm_ids)

        resized = tofu.vms
        guests["vm-7"] = SMALL | {"memory_mb": 4_000_000}
        assert "placement.not_enough_resources" in tofu.run("apply", status=1)
        assert claims(demo.api)["vm-7"]["resources"]["MEMORY_MB"] == 2048
        assert tofu.vms == resized
        guests["vm-7"] = SMALL | {"memory_mb": "2048"}
        # The provider has kept the whole reply as its `data`, and needs one update to drop it.
        assert "0 added, 1 changed, 0 destroyed" in tofu.run("apply")
        assert tofu.vms == resized
        tofu.assert_plan_is_empty()

        tofu.run("destroy", "-auto-approve")
        assert claims(demo.api) == {}
        assert usages(demo.api) == before


def test_a_lapsed_claim_is_taken_again_and_a_refused_one_leaves_nothing(tofu, tmp_path):
    with running_demo(tmp_path) as demo:
        tofu.use(demo)
        tofu.variables["hold"] = "1s"
        tofu.run("apply")  # The example's own guests.
        placed, vm_ids = tofu.placed, tofu.vm_ids
        wait_until(lambda: not any(claim["held"] for claim in claims(demo.api).values()))

        # With the configuration unchanged, the lapse alone is the diff.
        plan = tofu.run("plan", "-detailed-exitcode", status=2)
        assert "0 to add, 3 to change, 0 to destroy" in plan
        tofu.variables["hold"] = "1h"
        tofu.run("apply")
        assert [claim["held"] for claim in claims(demo.api).values()] == [True] * 3
        assert (tofu.placed, tofu.vm_ids) == (placed, vm_ids)

        tofu.variables["guests"] = {"giant": SMALL | {"cores": 5000}}
        assert "placement.not_enough_resources" in tofu.run("apply", status=1)
        tofu.run("destroy", "-auto-approve")
        assert claims(demo.api) == {}


def test_a_migration_changes_no_vm_and_a_lost_database_replaces_no_vm(tofu, sim, serve, tmp_path):
    server = serve(settings_for(sim), workers=1)
    wait_until(server.api.providers)
    tofu.use(server)
    tofu.variables["guests"] = {"stays": SMALL, "moves": SMALL | {"template": "debian-13"}}
    tofu.run("apply")
    placed, vm_ids = tofu.placed, tofu.vm_ids
    build_guests(sim, tofu, server.api)

    target = "pve1" if placed["moves"]["node"] != "pve1" else "pve2"
    sim.cluster.migrate_guest(placed["moves"]["vmid"], target)
    wait_until(lambda: claims(server.api)["moves"]["placement"]["node"] == target)
    tofu.assert_plan_changes_no_resource()
    tofu.run("apply")
    placed["moves"] = claims(server.api)["moves"]["placement"]
    assert (tofu.placed, tofu.vm_ids) == (placed, vm_ids)
    tofu.assert_plan_is_empty()

    before = usages(server.api)
    server.stop()
    with Server(tmp_path, f"sqlite:///{tmp_path}/new.db", settings_for(sim), workers=1) as empty:
        wait_until(lambda: empty.api.providers() and usages(empty.api) == before)
        tofu.use(empty)
        tofu.run("plan", status=1)

        tofu.follow_readme("When the database is lost")
        assert (tofu.placed, tofu.vm_ids) == (placed, vm_ids)
        assert claims(empty.api)["moves"]["placement"]["node"] == target
        assert {claim["status"]["state"] for claim in claims(empty.api).values()} == {"bound"}
        assert usages(empty.api) == before
        tofu.assert_plan_is_empty()


def test_a_replaced_vm_and_a_later_address_follow_the_claim(tofu, sim, serve):
    server = serve(settings_for(sim), workers=1)
    api = server.api
    wait_until(api.providers)
    tofu.use(server)
    guests = tofu.variables["guests"] = {"web": SMALL, "late": SMALL | {"ip_pool": None}}
    tofu.run("apply")
    placed, vm_ids = tofu.placed, tofu.vm_ids
    assert placed["late"]["ip"] is None

    guests["late"] = SMALL
    tofu.run("apply")
    address = claims(api)["late"]["placement"]["ip_cidr"]
    assert address.startswith("192.0.2.")
    assert tofu.placed["late"]["ip_cidr"] == address
    assert tofu.vms["late"]["input"]["value"]["ip_cidr"] == address
    build_guests(sim, tofu, api)

    target = "pve1" if placed["web"]["node"] != "pve1" else "pve2"
    sim.cluster.migrate_guest(placed["web"]["vmid"], target)
    wait_until(lambda: claims(api)["web"]["placement"]["node"] == target)
    guests["web"] = guests["late"] = SMALL | {"cores": 2}
    tofu.run("apply")
    assert tofu.vm_ids == vm_ids

    tofu.run("apply", '-replace=terraform_data.vm["web"]')
    rebuilt = tofu.vms["web"]["triggers_replace"]["value"]
    assert (rebuilt["node"], rebuilt["vmid"]) == (target, placed["web"]["vmid"])
    tofu.assert_plan_is_empty()


def test_the_bpg_file_pins_its_provider_and_sets_what_that_would_reset():
    text = (EXAMPLES / "opentofu/with-bpg/main.tf").read_text()
    assert re.search(r'"bpg/proxmox", version = "~> \d+\.\d+\.\d+"', text)
    assert "delete_unreferenced_disks_on_destroy = false" in text
    of_disk = ("discard", "cache", "aio", "iothread", "ssd", "backup", "replicate")
    for block, key in [("cpu", "type"), ("cpu", "numa"), *(("disk", key) for key in of_disk)]:
        assert re.search(rf"  {block} {{[^}}]* {key} += var\.template_settings\.", text), key


def test_every_file_parses_and_is_formatted():
    run_program(tools() / "conda/bin/tofu", "fmt", "-check", "-diff", "-recursive", EXAMPLES)
