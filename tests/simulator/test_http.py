import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests
from proxmoxer import AuthenticationError

from placement.simulator import PROVISIONER, Simulator

from .support import OSTEMPLATE, refusal, rows


def raw(sim, method, path, **options):
    options.setdefault("headers", {"Authorization": f"PVEAPIToken={sim.token}"})
    return requests.request(method, f"{sim.url}/api2/json{path}", verify=sim.ca_file, **options)


def test_a_missing_guest_is_a_500_with_the_cause_in_the_reason_phrase(api):
    error = refusal(api.nodes("pve2").qemu(100).config.get)
    assert error.status_code == 500
    assert error.content == "Configuration file 'nodes/pve2/qemu-server/100.conf' does not exist"


@pytest.mark.parametrize(("version", "keys"), [(8, {"data"}), (9, {"data", "message"})])
def test_only_newer_servers_repeat_the_message_in_the_body(sim, keys):
    reply = raw(sim, "GET", "/nodes/pve1/lxc/555/config")
    assert reply.json().keys() == keys
    assert reply.headers["Connection"] == "close"


def test_unknown_missing_and_python_boolean_parameters_are_named_in_a_400(api):
    error = refusal(api.nodes("pve1").qemu(900).clone.post, full=True, cores=2, name="a_b")
    assert error.status_code == 400
    assert error.errors.keys() == {"full", "cores", "name", "newid"}


def test_unknown_paths_and_a_body_on_delete_are_501(sim, api):
    assert refusal(api.cluster.nothing.get).status_code == 501
    assert raw(sim, "DELETE", "/nodes/pve1/qemu/900", data={"purge": 1}).status_code == 501
    assert 900 in sim.cluster.guests


def test_a_wrong_or_expired_token_is_401_without_a_body(sim, api, clock):
    reply = raw(sim, "GET", "/version", headers={"Authorization": "PVEAPIToken=a@pve!b=c"})
    assert (reply.status_code, reply.content) == (401, b"")
    sim.cluster.access.token_expires = clock.now
    assert refusal(api.version.get).status_code == 401


def test_a_ticket_can_be_renewed_until_it_expires(sim, cluster, clock):
    with pytest.raises(AuthenticationError):
        sim.client(password="wrong")
    api = sim.client(password=cluster.access.password)
    api.nodes("pve1").qemu(100).config.put(description="signed in")
    ticket, _ = api.get_tokens()
    assert (
        raw(sim, "PUT", "/version", headers={}, cookies={"PVEAuthCookie": ticket}).status_code
        == 401
    )
    clock.now += 7000
    renewed = sim.client(password=ticket)
    clock.now += 201
    assert refusal(api.version.get).status_code == 401
    assert renewed.version.get()["release"] == "9.1"


def test_the_certificate_is_trusted_only_through_the_ca_file(sim):
    with pytest.raises(requests.exceptions.SSLError):
        sim.client(verify_ssl=True).version.get()


def test_lost_audit_privileges_thin_out_a_200(cluster, api):
    cluster.revoke("/vms/100", "VM.Audit")
    cluster.revoke("/nodes/pve2")
    cluster.revoke("/storage/ceph")
    cluster.revoke("/sdn")
    seen = rows(api)
    assert "qemu/100" not in seen
    assert "lxc/101" in seen
    assert seen["node/pve2"]["status"] == "online"
    assert "maxmem" not in seen["node/pve2"]
    assert "storage/pve1/ceph" not in seen
    assert api.nodes("pve1").network.get(type="any_bridge") == []
    assert "VM.Audit" not in api.access.permissions.get()["/vms/100"]
    error = refusal(api.nodes("pve1").qemu(100).config.get)
    assert (error.status_code, error.content) == (
        403,
        "Permission check failed (/vms/100, VM.Audit)",
    )
    cluster.grant("/", "VM.Audit")
    assert "qemu/100" in rows(api)


def test_an_auditor_changes_nothing(cluster, api):
    cluster.revoke("/", *PROVISIONER)
    vm = api.nodes("pve1").qemu(100)
    errors = [
        refusal(vm.delete),
        refusal(vm.status.stop.post),
        refusal(vm.config.put, cores=4),
        refusal(vm.clone.post, newid=200),
        refusal(vm.resize.put, disk="scsi0", size="+1G"),
        refusal(vm.migrate.post, target="pve2"),
        refusal(api.nodes("pve1").qemu.post, vmid=200),
    ]
    assert {error.status_code for error in errors} == {403}


def test_a_pool_scoped_token_creates_in_its_pool_but_cannot_tag(cluster, api):
    cluster.pools.add("ci")
    cluster.revoke("/vms")
    cluster.grant("/pool/ci")
    create = api.nodes("pve1").qemu.post
    assert refusal(create, vmid=200, pool="ci", tags="a").status_code == 403
    create(vmid=200, pool="ci", cores=2)
    assert [row["pool"] for row in api.cluster.resources.get(type="vm")] == ["ci"]


def test_calls_for_a_dead_node_are_595_and_for_a_hanging_one_596(sim, cluster, api):
    sim.forward_timeout = 0
    cluster.kill_node("pve1")
    cluster.hang_node("pve2")
    assert refusal(api.nodes("pve1").status.get).status_code == 595
    assert refusal(api.nodes("pve2").status.get).status_code == 596
    cluster.revive_node("pve2")
    assert api.nodes("pve2").status.get()["cpuinfo"]["cpus"] == 16


def test_each_nodes_url_dies_with_it(cluster):
    with Simulator(cluster, per_node=True) as sim:
        cluster.kill_node("pve1")
        with pytest.raises(requests.ConnectionError):
            sim.client(sim.urls[0]).version.get()
        status = sim.client(sim.urls[2]).cluster.status.get()
    assert [row["name"] for row in status if row.get("local")] == ["pve3"]


def test_a_596_after_the_effect_hides_a_write_that_happened(sim, cluster, api):
    hook = sim.fail("POST", "/nodes/*/lxc", status=596, after=True)
    create = api.nodes("pve1").lxc.post
    params = {"vmid": 200, "ostemplate": OSTEMPLATE, "storage": "ceph"}
    assert refusal(create, **params).status_code == 596
    assert 200 in cluster.guests
    assert refusal(create, **params).content == "CT 200 already exists on node 'pve1'"
    assert hook.hits == 1
    assert [exchange.status for exchange in sim.requests] == [596, 500]


def test_a_hook_acts_between_the_reading_and_the_reply_until_removed(sim, cluster, api):
    hook = sim.hook(
        "GET", "/cluster/*", lambda _: cluster.remove_guest(100), after=True, times=None
    )
    assert "qemu/100" in rows(api)
    hook.remove()
    assert "qemu/100" not in rows(api)


def test_a_dropped_call_has_no_effect(sim, cluster, api):
    sim.drop("DELETE", "*")
    with pytest.raises(requests.ConnectionError):
        api.nodes("pve1").qemu(900).delete()
    assert 900 in cluster.guests


@pytest.mark.parametrize("ending", ["removed", "stopped"])
def test_a_hang_holds_up_only_its_own_call_and_ends_with_its_hook_or_the_server(sim, api, ending):
    arrived = threading.Event()
    sim.hook("GET", "/version", lambda _: arrived.set())
    hang = sim.hang("GET", "/version")
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(sim.client().version.get)
        assert arrived.wait(30)
        assert api.cluster.nextid.get() == "102"
        assert not hanging.done()
        assert sim.peak_in_flight == 2
        if ending == "removed":
            hang.remove()
            assert hanging.result()["release"] == "9.1"
        else:
            sim.stop()
            assert isinstance(hanging.exception(), requests.ConnectionError)
            assert not Path(sim.ca_file).exists()


@pytest.mark.parametrize("delay", ["latency", "auth_delay"])
def test_a_long_delay_outlasts_the_clients_patience(sim, delay):
    setattr(sim, delay, 600)
    with pytest.raises(requests.Timeout):
        sim.client(timeout=0.2, token_value="wrong").version.get()


def test_of_many_racing_creates_one_gets_the_vmid(sim):
    def create(_):
        return raw(sim, "POST", "/nodes/pve1/qemu", data={"vmid": 200}).status_code

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(create, range(16))) == [200] + [500] * 15


def test_a_mistake_in_a_hook_fails_the_test_that_made_it(cluster):
    sim = Simulator(cluster)
    sim.hook("GET", "/version", lambda _: cluster.remove_guest(555))
    with pytest.raises(KeyError), sim, pytest.raises(requests.ConnectionError):
        sim.client().version.get()


FORKING_PROGRAM = """
import os, sys
from placement.simulator import Cluster, Simulator
with Simulator(Cluster()) as sim:
    if os.fork() == 0:
        sys.exit()
    os.wait()
    print(sim.client().version.get()["release"])
"""


def test_the_exit_of_a_forked_worker_does_not_stop_the_server():
    assert subprocess.check_output([sys.executable, "-c", FORKING_PROGRAM], timeout=60) == b"9.1\n"
