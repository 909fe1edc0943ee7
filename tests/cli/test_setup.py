"""`doctor` and `init`, against the simulator."""

import io
import json
import shutil
import stat
import sys
import tomllib

import pytest

from placement.cli.exits import Exit
from placement.simulator import Simulator
from tests.support.lab import cluster_settings, with_nodes
from tests.support.postgres import free_port
from tests.support.pveum import obey
from tests.support.site import write_config


@pytest.fixture
def sim():
    with Simulator(with_nodes(2)) as sim:
        yield sim


@pytest.fixture
def doctor(run, sim, tmp_path):
    """Gives the status, and the findings that are not `ok`."""

    def examine(**settings):
        write_config(tmp_path / "c.toml", {"cluster": [cluster_settings(sim, **settings)]})
        ended = run("doctor", "--config", tmp_path / "c.toml", "--format", "json")
        assert sim.cluster.access.token_value not in ended.out + ended.err
        return ended.status, [each for each in json.loads(ended.out) if each["level"] != "ok"]

    sim.cluster.next_id_range = (100, 10000)
    return examine


def test_the_doctors_commands_mend_what_it_finds(doctor, sim):
    cluster = sim.cluster
    allowed = dict.fromkeys(("allow_create", "allow_destroy", "allow_migrate"), True)
    cluster.revoke("/")
    status, findings = doctor()
    assert status == 1
    obey(cluster, findings)
    assert doctor() == (0, [])

    status, findings = doctor(**allowed)
    assert (status, [each["message"].split()[0] for each in findings]) == (1, list(allowed))
    obey(cluster, findings)
    assert doctor(**allowed) == (0, [])

    status, findings = doctor(**allowed, allow_ha=True)
    assert (status, "allow_ha lacks Sys.Console on /." in findings[0]["message"]) == (1, True)
    obey(cluster, findings)
    assert doctor(**allowed, allow_ha=True) == (0, [])

    cluster.revoke("/storage/local-lvm", "Datastore.Audit")
    status, findings = doctor()
    assert (status, "/storage/local-lvm" in findings[0]["commands"][0]) == (1, True)
    obey(cluster, findings)

    for ours in ([10000, 19999], [100, 5000]):
        cluster.next_id_range = None
        status, findings = doctor(vmid_range=ours)
        assert (status, [each["check"] for each in findings]) == (0, ["vmids"])
        obey(cluster, findings)
        assert doctor(vmid_range=ours) == (0, [])
    assert {request.method for request in sim.requests} == {"GET"}


def test_the_doctor_fails_only_on_what_would_stop_the_service(doctor, sim):
    def check(status, words, **settings):
        found = doctor(**settings)
        assert found[0] == status, found
        assert any(words in each["message"] for each in found[1]), found

    dead = f"https://127.0.0.1:{free_port()}"
    check(0, dead, urls=[dead, sim.url])
    check(1, "unreachable", urls=[dead])
    check(1, "is not trusted", ca_file=None)
    check(1, "rejects the token placement@pve!sync", token="placement@pve!sync=wrong")
    check(
        0, "pve22, which is not among the synced nodes. Did you mean pve2?", pools={"gold": "pve22"}
    )
    check(0, "main_storage is fast", main_storage="fast")
    check(1, "Did you mean local-lvm?", default_storage="locl-lvm")
    sim.cluster.add_storage("fast", nodes=["pve1"])
    check(0, "fast, which is not on pve2", default_storage="Fast")
    check(0, "excluded_storages names slow", excluded_storages=["slow"])
    del sim.cluster.storages["fast"]
    sim.cluster.add_guest(10000, "pve1")
    check(1, "every id", vmid_range=[10000, 10000])
    sim.cluster.storages["local-lvm"].inactive_on = {"pve1"}
    check(0, "local-lvm is inactive on pve1")
    sim.cluster.kill_node("pve2")
    check(1, "no claim can have a disk")
    sim.cluster.quorate = False
    check(1, "no quorum")


@pytest.fixture
def init(run, sim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def start(*arguments):
        piped = io.BytesIO(f"PVEAPIToken={sim.token}\r\n".encode())
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
        return run("init", "--proxmox-url", f"{sim.url}/#v1:0:18", *arguments)

    return start


def test_init_writes_a_private_config_only_once_it_works(init, run, sim, tmp_path):
    config = tmp_path / "placement.toml"
    distrusted = init()
    assert (distrusted.status, "--proxmox-ca-file" in distrusted.err) == (Exit.FAILED, True)
    assert "scp root@127.0.0.1:/etc/pve/pve-root-ca.pem ." in distrusted.out
    assert init("--proxmox-ca-file", "absent.pem").status == Exit.BAD_INPUT
    assert init("--proxmox-ca-file", sim.ca_file, "--cluster", 'a"b').status == Exit.BAD_INPUT
    assert not config.exists()

    awkward = shutil.copy(sim.ca_file, tmp_path / 'a "b" \\ {c} 🔑\x7f.pem')
    made = init("--proxmox-ca-file", awkward.name)
    assert made.status == 0, made.err
    assert sim.cluster.access.token_value not in made.out + made.err
    assert stat.S_IMODE(config.stat().st_mode) == 0o600
    table = {"name": "lab", "urls": [sim.url], "token": sim.token, "ca_file": str(awkward)}
    assert tomllib.loads(config.read_text()) == {"cluster": [table]}
    assert run("sync", "--config", config).out == "lab: 2 nodes, 0 guests\n"

    assert "--replace" in init("--proxmox-insecure").err
    assert tomllib.loads(config.read_text()) == {"cluster": [table]}
    assert "verify_tls is off" in init("--proxmox-insecure", "--replace").out
    assert tomllib.loads(config.read_text())["cluster"][0]["verify_tls"] is False


def test_init_asks_for_the_default_storage(init, run, sim, tmp_path, monkeypatch):
    def written():
        return tomllib.loads((tmp_path / "placement.toml").read_text())["cluster"][0]

    sim.cluster.add_storage("ceph", shared=True)
    wrong = init("--proxmox-insecure", "--default-storage", "local")
    assert (wrong.status, "ceph" in wrong.err) == (Exit.BAD_INPUT, True)
    assert init("--proxmox-insecure", "--default-storage", "Local-LVM").status == 0
    assert written()["default_storage"] == "local-lvm"

    (tmp_path / "token").write_text(sim.token)
    options = "--proxmox-token-file", "token", "--proxmox-insecure", "--replace"
    for typed, chosen in (("\n", "ceph"), ("nfs\nnone\n", None)):
        terminal = io.StringIO(typed)
        terminal.isatty = lambda: True
        monkeypatch.setattr(sys, "stdin", terminal)
        assert run("init", "--proxmox-url", sim.url, *options).status == 0
        assert written().get("default_storage") == chosen
