import math

import pytest

from placement.errors import Unavailable
from placement.proxmox import TO_READ
from placement.proxmox.mobility import Mobility
from placement.simulator import Cluster, Simulator
from tests.proxmox.conftest import DEBIAN, both_versions, calls

GIB = 2**30


def configs_read(sim):
    vmids = sorted(int(call.path.split("/")[4]) for call in calls(sim, "/pending"))
    sim.requests.clear()
    return vmids


def survey_until(survey, wanted):
    """For what a background probe finds out; a survey that starts one waits a moment for it."""
    return next(view for view in (survey() for _ in range(2000)) if wanted(view))


@both_versions
def test_a_healthy_cluster_is_seen_whole(cluster, survey):
    cluster.nodes["pve1"].loadavg = (3, 2, 1)
    cluster.nodes["pve1"].vnets = {"prod": "zone1"}
    cluster.nodes["pve3"].maintenance = True
    cluster.add_pci_mapping("gpu", {"pve1": 2, "pve2": 1})
    cluster.configure_guest(100, unused0="ceph:50", ipconfig0="ip=192.0.2.7/24")
    cluster.configure_guest(100, pending=True, memory="8192")

    view = survey()

    assert (view.problems, view.warnings) == ((), ())
    assert view.cluster_name == "lab"
    assert view.version.startswith(str(cluster.version))
    node = view.nodes["pve1"]
    assert (node.cpus, node.memory_mb, node.load, node.responsive) == (16, 65536, (3, 2, 1), True)
    assert (node.bridges, node.pci_devices) == ({"vmbr0", "prod"}, {"gpu": 2})
    assert "avx2" in node.cpu_flags
    assert [node.maintenance for node in view.nodes.values()] == [False, False, True]
    assert [node.storages["local"].templates for node in view.nodes.values()] == [
        {DEBIAN},
        set(),
        set(),
    ]
    ceph = node.storages["ceph"]
    assert (ceph.shared, ceph.active, ceph.total_bytes) == (True, True, 10_000 * GIB)
    web = view.guests[100]
    assert (web.name, web.config.cpus, web.config.memory_mb) == ("web", 2, 8192)
    assert (web.config_error, web.row.running) == (None, True)
    assert [(d.storage, d.size_bytes // GIB) for d in web.volumes] == [
        ("local-lvm", 20),
        ("ceph", 50),
    ]


def test_a_standalone_node_needs_no_quorum(surveyor_of):
    cluster = Cluster(standalone=True)
    cluster.add_node("solo")
    with Simulator(cluster) as sim:
        view = surveyor_of(sim).survey()
    assert (view.healthy, view.cluster_name, view.warnings) == (True, None, ())
    assert view.nodes["solo"].responsive


@both_versions
def test_ha_groups_and_rules_come_in_one_form(cluster, survey):
    assert survey().ha_rules == ()
    if cluster.version == 8:
        cluster.add_ha_group("db", "pve1:2,pve2", restricted=1)
        cluster.add_ha_resource(100, "db")
    else:
        cluster.add_ha_rule("db", [100], nodes="pve1:2,pve2", strict=1)
        cluster.add_ha_rule("off", [100], nodes="pve3", disable=1)
        cluster.add_ha_rule("split", [100, 101], affinity="negative")
    view = survey()
    rules = [(r.name, r.kind, r.vmids, r.nodes, r.strict) for r in view.ha_rules]
    assert rules[0] == ("db", "nodes", {100}, {"pve1": 2, "pve2": 0}, True)
    assert rules[1:] == ([("split", "apart", {100, 101}, {}, True)] if cluster.version == 9 else [])
    assert view.guests[100].row.ha_managed


def test_guests_outside_the_chosen_nodes_still_show_their_addresses(cluster, sim, surveyor_of):
    cluster.configure_guest(101, net0="name=eth0,bridge=vmbr0,ip=192.0.2.9/24")
    view = surveyor_of(sim, nodes=["PVE1", "pve9"]).survey()
    assert list(view.nodes) == ["pve1"]
    assert str(view.guests[101].config.addresses[0]) == "192.0.2.9/24"
    assert view.warnings == ("The cluster has no node 'pve9'; it has pve1, pve2, pve3",)


def test_configs_are_read_again_only_on_a_change(cluster, sim, survey):
    survey()
    assert configs_read(sim) == [100, 101]
    survey()
    assert configs_read(sim) == []
    cluster.configure_guest(101, memory=2048)
    assert survey().guests[101].config.memory_mb == 2048
    assert configs_read(sim) == [101]


def test_old_configs_take_turns_and_parallel_reads_are_bounded(cluster, sim, clock, surveyor_of):
    for vmid in range(102, 112):
        cluster.add_guest(vmid, "pve3")
    sim.latency = 0.005
    survey = surveyor_of(sim, rotation=4, parallel=3).survey
    survey()
    configs_read(sim)
    turns = []
    for _ in range(3):
        clock.now += 61
        survey()
        turns.append(configs_read(sim))
    assert [len(turn) for turn in turns] == [4, 4, 4]
    assert {vmid for turn in turns for vmid in turn} == set(cluster.guests)
    assert sim.peak_in_flight <= 3


def test_a_reused_vmid_is_not_taken_for_its_previous_owner(cluster, actions, survey):
    cluster.stop_guest(100)
    cluster.cache_statistics(every=math.inf)
    actions.destroy(survey().guests[100].ref)
    cluster.add_guest(100, "pve1", name="stranger", memory_mb=512)
    guest = survey().guests[100]
    assert guest.row.name == "web"
    assert (guest.name, guest.config.memory_mb) == ("stranger", 512)


def test_a_guest_being_built_has_no_size_until_it_has_its_real_one(cluster, actions, survey):
    cluster.task_seconds = math.inf
    actions.create_container("pve1", 200, DEBIAN, {"memory": 8192, "rootfs": "ceph:30"})
    cluster.cache_statistics(every=math.inf)
    guest = survey().guests[200]
    assert (guest.config.placeholder, guest.row.memory_mb) == (True, None)
    cluster.finish_tasks()
    guest = survey().guests[200]
    assert guest.row.memory_mb == 512
    assert (guest.config.placeholder, guest.config.memory_mb) == (False, 8192)


def test_an_unreadable_config_is_remembered_and_tried_again(cluster, sim, survey):
    survey()
    sim.fail("GET", "*/100/pending", message="input/output error")
    cluster.configure_guest(100, memory="8192")
    view = survey()
    assert (view.healthy, view.guests[100].config.memory_mb) == (True, 4096)
    assert "input/output error" in view.guests[100].config_error
    assert "guest 100" in view.warnings[0]
    assert survey().guests[100].config.memory_mb == 8192


def test_a_dead_node_is_not_called_and_its_guests_keep_their_configs(cluster, sim, clock, survey):
    survey()
    cluster.kill_node("pve2")
    clock.now += 600
    sim.requests.clear()
    view = survey()
    node, guest = view.nodes["pve2"], view.guests[101]
    assert (view.healthy, node.online, node.responsive, node.load) == (True, False, False, None)
    assert (node.cpus, node.bridges, node.storages["ceph"].active) == (16, {"vmbr0"}, False)
    assert (guest.row.memory_mb, guest.row.running, guest.config.memory_mb) == (None, None, 512)
    assert guest.config_error == "pve2 is offline"
    assert [call.path for call in sim.requests if "pve2" in call.path] == []


def test_a_hanging_node_gets_one_probe_at_a_time_until_it_is_back(cluster, sim, surveyor_of):
    cluster.hang_node("pve2")
    survey = surveyor_of(sim, deadline=2, parallel=1).survey
    views = [survey() for _ in range(4)]
    assert [view.nodes["pve2"].trouble for view in views] == ["pve2 is hanging"] * 4
    assert views[0].healthy
    assert (views[0].guests[101].config, views[-1].guests[100].name) == (None, "web")
    assert {call.path for call in sim.requests if "pve2" in call.path} == {"/nodes/pve2/status"}
    assert len(calls(sim, "/pve2/status")) <= 2
    cluster.revive_node("pve2")
    assert (
        survey_until(survey, lambda view: view.nodes["pve2"].responsive).guests[101].name == "dns"
    )


def test_a_hanging_storage_does_not_take_its_node_along(sim, surveyor_of):
    sim.hang("GET", "/nodes/pve1/storage*", times=None)
    view = surveyor_of(sim, deadline=2).survey()
    assert (view.nodes["pve1"].responsive, view.guests[100].name) == (True, "web")
    assert view.nodes["pve1"].storages["local"].templates is None
    assert any("the storages of pve1" in warning for warning in view.warnings)


def test_renewals_are_spread_over_rounds_and_reach_every_node(clock, surveyor_of):
    cluster = Cluster(clock=clock)
    nodes = [cluster.add_node(f"pve{number}") for number in range(40)]
    with Simulator(cluster) as sim:
        survey = surveyor_of(sim).survey
        survey()
        for node in nodes:
            node.bridges.append("vmbr1")
        seen = []
        for _ in range(2):
            clock.now += 61
            seen.append(sum("vmbr1" in node.bridges for node in survey().nodes.values()))
    assert 0 < seen[0] < seen[1] == 40


def test_a_storage_that_died_is_inactive_while_its_row_says_otherwise(cluster, clock, survey):
    survey()
    cluster.storages["ceph"].inactive_on = {"pve2"}
    clock.now += 61
    assert [n.storages["ceph"].active for n in survey().nodes.values()] == [True, False, True]


def test_a_node_without_statistics_is_measured_live(cluster, clock, survey):
    cluster.stall_statistics("pve1")
    clock.now += 600
    view = survey()
    node = view.nodes["pve1"]
    assert (node.memory_mb, node.storages["local-lvm"].total_bytes) == (65536, 1000 * GIB)
    assert "pvestatd" in view.warnings[0]


@pytest.mark.parametrize("need", TO_READ, ids=str)
def test_each_missing_audit_privilege_is_named(cluster, survey, need):
    cluster.revoke(need.path, need.name)
    assert f"A Proxmox privilege is missing: {need}" in map(str, survey().problems)
    cluster.grant(need.path, need.name)
    assert survey().healthy


@pytest.mark.parametrize(
    ("path", "privilege"),
    [("/vms/100", "VM.Audit"), ("/storage/ceph", "Datastore.Audit"), ("/nodes/pve2", "Sys.Audit")],
)
def test_what_an_acl_hides_entirely_is_not_taken_for_deleted(cluster, survey, path, privilege):
    survey()
    cluster.revoke(path)
    for _ in range(2):
        assert [problem.message.split(": ")[1] for problem in survey().problems] == [
            f"{privilege} on {path}"
        ]


def test_after_a_restart_the_expected_guests_expose_an_acl(cluster, sim, survey):
    cluster.remove_guest(101)
    assert survey(expected=[101]).healthy
    cluster.revoke("/vms/100")
    assert not survey(expected=[100, 101]).healthy


def test_a_guest_that_is_really_gone_is_checked_once(cluster, sim, survey):
    cluster.remove_guest(101)
    assert all(survey(expected=[101]).healthy for _ in range(3))
    assert len([call for call in sim.requests if call.params.get("path") == "/vms/101"]) == 1


def test_lost_quorum_and_an_unreachable_cluster_make_the_view_unfit(cluster, sim, survey):
    cluster.quorate = False
    view = survey()
    assert ([p.code for p in view.problems], list(view.guests)) == (["no_quorum"], [100, 101])
    sim.drop("*", "*", times=None)
    view = survey()
    assert ([p.code for p in view.problems], view.guests) == (["unreachable"], {})


def test_a_node_that_is_cut_off_is_left_for_one_with_quorum(sim, survey):
    def cut_off(call):
        for row in call.reply:
            if call.node == "pve1" and row["type"] == "cluster":
                row["quorate"] = 0

    sim.hook("GET", "/cluster/status", cut_off, after=True, times=None)
    assert survey().healthy
    assert calls(sim, "/cluster/resources")[-1].node == "pve2"


def test_a_migration_in_flight_names_its_target(cluster, survey):
    cluster.task_seconds = math.inf
    cluster.migrate_guest(100, "pve3")
    guest = survey().guests[100]
    assert (guest.ref.node, guest.migrating_to) == ("pve1", "pve3")
    cluster.step_tasks()
    guest = survey().guests[100]
    assert (guest.ref.node, guest.migrating_to) == ("pve3", None)


def test_what_stops_a_migration_is_named(cluster, survey):
    cluster.add_pci_mapping("gpu", {"pve1": 1, "pve2": 1})
    iso = cluster.add_file("local:iso/debian.iso")
    cluster.configure_guest(100, hostpci0="mapping=gpu", ide2=f"{iso},media=cdrom")
    view = survey()
    free, tied = (Mobility(view, view.guests[n], view.guests[n].config) for n in (101, 100))
    assert list(free.blockers()) == []
    assert list(tied.blockers()) == [
        "ide2 is the local ISO local:iso/debian.iso",
        "the PCI mapping gpu cannot move while the guest runs",
    ]


def test_a_round_that_a_shutdown_overtakes_ends_without_a_traceback(sim, surveyor_of):
    surveyor = surveyor_of(sim)
    surveyor.close()
    with pytest.raises(Unavailable, match="stopping"):
        surveyor.survey()
