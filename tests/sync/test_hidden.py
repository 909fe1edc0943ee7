"""What an ACL may hide from us makes the view unhealthy, though we have never seen it."""

import pytest

from placement.proxmox.listing import Lister
from tests.proxmox.conftest import connect
from tests.sync.conftest import SMALL, add_small

USER, TOKEN, GROUP = "placement@pve", "placement@pve!sync", "bots"
AUDITED = {
    "/vms/100": "VM.Audit",
    "/pool/a": "Pool.Audit",
    "/pool/a/b": "Pool.Audit",
    "/storage/local-lvm": "Datastore.Audit",
    "/nodes/pve2": "Sys.Audit",
    "/sdn/zones/dmz": "SDN.Audit",
    "/sdn/zones/localnetwork/vmbr0": "SDN.Audit",
    "/mapping/pci": "Mapping.Audit",
    "/mapping/pci/gpu": "Mapping.Audit",
    "/access": "Sys.Audit",
}


@pytest.fixture
def access(lab):
    lab.cluster.access.groups.add(GROUP)
    lab.cluster.access.roles["Power"] = {"VM.PowerMgmt"}
    return lab.cluster.access


def calls_about_access(lab):
    return len([call for call in lab.sim.requests if call.path.startswith("/access/")])


@pytest.mark.parametrize("holder", [USER, TOKEN, GROUP])
def test_no_access_makes_the_first_view_unfit_and_names_the_path(lab, access, holder):
    add_small(lab, 100, "pve1", pool="a/b")
    for path, privilege in AUDITED.items():
        access.add_entry(path, "NoAccess", holder)
        assert f"missing: {privilege} on {path}" in lab.sync().problem
        assert lab.api.claim("web", SMALL).status == 503
        access.remove_entry(path, "NoAccess", holder)
    assert (lab.sync().problem, lab.used("pve1")) == (None, SMALL)


@pytest.mark.parametrize("holder", [USER, TOKEN, GROUP])
@pytest.mark.parametrize("privilege", ["VM.PowerMgmt", "Sys.Console"], ids=["shared", "disjoint"])
def test_so_does_a_role_that_replaces_the_auditors(lab, access, holder, privilege):
    """Where the user and the token share no privilege, Proxmox does not list the path."""
    access.roles["Narrow"] = {privilege}
    for path in (path for path in AUDITED if not path.startswith("/pool")):
        access.add_entry(path, "Narrow", holder)
        assert f"missing: {AUDITED[path]} on {path}" in lab.sync().problem
        access.remove_entry(path, "Narrow", holder)


@pytest.mark.parametrize("path", ["/pool/a", "/sdn/zones/localnetwork"])
def test_a_grant_that_does_not_propagate_does_not_vouch_for_what_is_below(lab, access, path):
    access.add_entry(path, "NoAccess", GROUP)
    access.add_entry(path, "PVEAuditor", USER, propagate=False)
    assert f"on {path}" in lab.sync().problem


@pytest.mark.parametrize("path", ["/vms", "/pool/a", "/sdn/zones/localnetwork"])
def test_a_grant_that_does_not_propagate_takes_nothing_from_what_is_below(lab, access, path):
    access.add_entry(path, "PVEAuditor", propagate=False)
    assert lab.sync().problem is None


@pytest.mark.parametrize(
    ("path", "privilege", "hides"),
    [
        ("/mapping/pci/gpu", "Mapping.Use", False),
        ("/sdn/zones/localnetwork/vmbr0", "SDN.Use", False),
        ("/sdn/zones/dmz", "SDN.Use", True),
    ],
)
def test_the_right_to_use_a_thing_is_enough_where_it_lists_it(lab, access, path, privilege, hides):
    access.roles["Use"] = {privilege}
    access.add_entry(path, "Use")
    assert bool(lab.sync().problem) == hides


def test_entries_that_hide_nothing_leave_the_view_fit(lab, access):
    add_small(lab, 100, "pve1", pool="a")
    add_small(lab, 101, "pve2", pool="b")
    add_small(lab, 102, "pve3")
    access.add_entry("/vms/100", "Power")  # VM.Audit still reaches it through its pool.
    access.add_entry("/pool/b", "Power")  # That adds to the roles of its members.
    access.add_entry("/vms/102", "NoAccess", GROUP)
    access.add_entry("/vms/102", "PVEAuditor", USER, propagate=False)
    access.add_entry("/sdn/zones/localnetwork/vmbr0/30", "NoAccess")
    access.add_entry("/access/realm/pam", "NoAccess")
    assert lab.sync().problem is None
    assert [lab.used(node) for node in ("pve1", "pve2", "pve3")] == [SMALL] * 3


def test_thousands_of_entries_for_others_change_nothing_and_cost_no_call(lab, access):
    add_small(lab, 100, "pve1", pool="a/b")
    for path in (*AUDITED, *(f"/vms/{vmid}" for vmid in range(1000, 2000))):
        access.add_entry(path, "NoAccess", "ann@pve", "placement@pve!other", "guests")
    assert (lab.sync().problem, lab.used("pve1")) == (None, SMALL)
    assert calls_about_access(lab) == 3


def test_thousands_of_denials_cost_few_calls(lab, access):
    for vmid in range(1000, 3000):
        access.add_entry(f"/vms/{vmid}", "NoAccess")
    assert "VM.Audit on /vms/1000" in lab.sync().problem
    assert calls_about_access(lab) < 20


def test_an_entry_deleted_between_two_reads_is_not_taken_for_a_denial(lab, access):
    entry = ("/vms/100", "Power", "ann@pve")
    access.add_entry(*entry)
    hook = lab.sim.hook("GET", "/access/acl", lambda _: access.remove_entry(*entry), after=True)
    assert (lab.sync().problem, hook.hits) == (None, 1)


def test_a_denial_lifted_in_the_middle_of_a_round_leaves_no_guest_out(lab, access):
    add_small(lab, 100, "pve1")
    access.add_entry("/vms/100", "NoAccess")
    assert lab.sync().problem
    lab.sim.hook("GET", "/access/acl", lambda _: access.remove_entry("/vms/100", "NoAccess"))
    assert (lab.sync().problem, lab.used("pve1")) == (None, SMALL)


def test_the_listing_keeps_the_permissions_that_it_read(lab):
    lab.cluster.revoke("/vms/100", "VM.Clone")
    held = Lister(connect(lab.sim)).list(()).permissions.by_path
    assert held["/vms"].keys() - held["/vms/100"].keys() == {"VM.Clone"}
