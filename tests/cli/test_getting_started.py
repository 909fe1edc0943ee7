import shutil

from placement.cli import init
from placement.simulator import PROVISIONER, Simulator
from tests.support.lab import with_nodes
from tests.support.pages import Terminal, commands_in
from tests.support.postgres import free_port

PAGE = "docs/getting-started.md"
INSTALLING_OR_ON_PROXMOX = ("python3 -m venv", ". .venv/", "pveum ", "scp ")


def test_the_page_leads_from_a_read_only_token_to_a_first_claim(tmp_path):
    cluster, bind = with_nodes(), f"127.0.0.1:{free_port()}"
    cluster.revoke("/", *PROVISIONER)
    cluster.add_guest(100, "pve1", memory_mb=8192)
    printed = ""
    with Simulator(cluster) as sim, Terminal(tmp_path, PLACEMENT_URL=f"http://{bind}") as terminal:
        shutil.copy(sim.ca_file, tmp_path / "pve-root-ca.pem")
        for command in commands_in(PAGE):
            if command.startswith("pve-placement serve"):
                terminal.start(f"{command} --bind {bind}", until="In sync with the cluster")
            elif not command.startswith(INSTALLING_OR_ON_PROXMOX):
                here = command.replace("pve1.example.org", sim.url)
                printed += terminal.run(here, typed=f"{cluster.access.token_value}\n")
    assert "pve-placement serve --config placement.toml" in printed
    assert "Create 10000 on pve2, with its disk on local-lvm" in printed
    assert printed.endswith("Released web-1.\n")
    assert {request.method for request in sim.requests} == {"GET"}


def test_init_and_the_page_make_the_same_token():
    shown = [line.strip() for line in init.TOKEN_HELP.splitlines() if "pveum" in line]
    assert shown == [line for line in commands_in(PAGE) if line.startswith("pveum")] != []
