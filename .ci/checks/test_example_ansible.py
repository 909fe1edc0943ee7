"""examples/ansible, run by the real `ansible-playbook`."""

import re
from functools import partial
from urllib.parse import urlsplit

from example_tools import EXAMPLES, claimer_token, claims, run_program, tools, usages

from placement.simulator import Simulator
from placement.simulator.sample import sample_cluster
from tests.support.demo import running_demo
from tests.support.lab import cluster_settings
from tests.support.server import clean_environment, wait_until


def changed_hosts(output):
    recap = re.findall(r"^(\S+) +: ok=\d+ +changed=(\d+)", output, re.MULTILINE)
    assert recap, output
    return {host for host, changes in recap if changes != "0"}


def run_playbook(folder, variables, playbook, *options, status=0):
    home = str(folder / "ansible")
    environment = clean_environment(folder, ANSIBLE_HOME=home, LC_ALL="C.UTF-8", **variables)
    program = tools() / "pypi/bin/ansible-playbook"
    command = [program, "-i", "inventory.yml", "--forks=20", *options, playbook]
    output = run_program(*command, status=status, cwd=EXAMPLES / "ansible", env=environment)
    for secret in variables.keys() & {"PLACEMENT_TOKEN", "PROXMOX_TOKEN_SECRET"}:
        assert variables[secret] not in output
    return output


def test_twenty_guests_are_claimed_once(tmp_path):
    with running_demo(tmp_path) as demo:
        token = claimer_token(demo, tmp_path)
        api = demo.api.with_token(token)

        variables = {"PLACEMENT_URL": demo.url, "PLACEMENT_TOKEN": token}
        play = partial(run_playbook, tmp_path, variables, "claim.yml")

        before = usages(demo.api)
        assert changed_hosts(play("-vvvv", "--check", "--limit=db-*")) == {"db-1", "db-2"}
        assert (claims(api), usages(demo.api)) == ({}, before)

        output = play()
        made = claims(api)
        assert changed_hosts(output) == set(made)
        assert len({claim["placement"]["vmid"] for claim in made.values()}) == 20
        assert len({claim["placement"]["ip"] for claim in made.values()}) == 20
        assert made["db-1"]["placement"]["node"] != made["db-2"]["placement"]["node"]
        assert all(f"VMID {claim['placement']['vmid']}," in output for claim in made.values())

        assert changed_hosts(play()) == set()
        assert changed_hosts(play("--check", "--limit=app-01", "-e", "cores=4")) == {"app-01"}
        refusal = api.claim(
            "app-01",
            {"VCPU": 5000, "MEMORY_MB": 2048, "DISK_GB": 10},
            ip_pool="prod",
            template="debian-13",
        )
        assert refusal.detail in play("-vvvv", "--limit=app-01", "-e", "cores=5000", status=2)
        assert claims(api) == made

        lapsing = made["app-02"] | {"hold": "1s"}
        api.put("/claims/app-02", lapsing).ok()
        wait_until(lambda: not claims(api)["app-02"]["held"])
        assert changed_hosts(play("--limit=app-02", "-e", "cores=4")) == {"app-02"}
        retaken = claims(api)["app-02"]
        assert (retaken["held"], retaken["placement"]) == (True, made["app-02"]["placement"])
        assert int(retaken["resources"]["VCPU"]) == 4


def test_guests_are_built_resized_and_removed_by_community_proxmox(serve, tmp_path):
    with Simulator(sample_cluster()) as sim:
        pool = {"network": "192.0.2.0/24", "gateway": "192.0.2.1", "bridge": "vmbr0", "vlan": 30}
        cluster = cluster_settings(sim, sync_interval=1, vanish_grace=0)
        server = serve({"cluster": [cluster], "ip_pools": {"prod": pool}}, workers=1)
        api, access, guests = server.api, sim.cluster.access, sim.cluster.guests
        wait_until(lambda: len(api.get("/guests").ok()["guests"]) == len(guests))
        variables = {
            "PLACEMENT_URL": server.url,
            "PLACEMENT_TOKEN": api.token,
            "PROXMOX_HOST": "127.0.0.1",
            "PROXMOX_PORT": str(urlsplit(sim.url).port),
            "PROXMOX_USER": access.user,
            "PROXMOX_TOKEN_ID": access.token_name,
            "PROXMOX_TOKEN_SECRET": access.token_value,
            "REQUESTS_CA_BUNDLE": sim.ca_file,
        }
        play = partial(run_playbook, tmp_path, variables)
        sizes = {"app-01": 2048, "db-1": 16384}
        both = ["--limit=app-01,db-1", "-e", '{"claim_options": {}}']  # No pool "gold" here.
        others, before = set(guests), usages(api)

        play("build.yml", "--check", *both)
        assert (set(guests), claims(api)) == (others, {})
        assert changed_hosts(play("build.yml", "-vvv", *both)) == set(sizes)
        wait_until(lambda: {each["status"]["state"] for each in claims(api).values()} == {"bound"})
        placed = {name: claim["placement"] for name, claim in claims(api).items()}
        for name, at in placed.items():
            guest = guests[at["vmid"]]
            config = guest.config
            assert (guest.name, guest.node, guest.running) == (name, at["node"], True)
            assert (int(config["cores"]), int(config["memory"])) == (2, sizes[name])
            assert config["ipconfig0"] == f"ip={at['ip_cidr']},gw=192.0.2.1"
            assert re.fullmatch(f"{at['storage']}:.*size=10G.*", config["scsi0"])
            assert {"bridge=vmbr0", "tag=30"} <= set(config["net0"].split(","))

        # A guest that has migrated stays where it is.
        vmid = placed["app-01"]["vmid"]
        target = "pve1" if placed["app-01"]["node"] != "pve1" else "pve2"
        sim.cluster.migrate_guest(vmid, target)
        wait_until(lambda: claims(api)["app-01"]["placement"]["node"] == target)
        assert changed_hosts(play("build.yml", *both)) == set()
        play("build.yml", "--limit=app-01", "-e", "disk_gb=12")
        assert (guests[vmid].node, "size=12G" in guests[vmid].config["scsi0"]) == (target, True)

        guests[vmid].config["name"] = "theirs"
        assert "is not named app-01" in play("build.yml", "--limit=app-01", status=2)
        play("remove.yml", "--check", "--limit=db-1")
        assert placed["db-1"]["vmid"] in guests
        assert "is not named app-01" in play("remove.yml", *both, status=2)
        assert (set(guests), set(claims(api))) == (others | {vmid}, {"app-01"})
        guests[vmid].config["name"] = "app-01"
        assert changed_hosts(play("remove.yml", *both)) == {"app-01"}
        assert (set(guests), claims(api)) == (others, {})
        wait_until(lambda: usages(api) == before)
