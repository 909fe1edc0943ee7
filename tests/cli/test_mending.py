"""The commands that `doctor` and `init` print mend the fault, and can be run again."""

import pytest

from placement.cli import init
from placement.simulator import PROVISIONER
from tests.cli.test_setup import doctor, sim  # noqa: F401  (fixtures)
from tests.support.pveum import NodeShell, obey
from tests.sync.test_hidden import AUDITED, GROUP, TOKEN, USER

# ruff: noqa: F811  (the imported fixtures are named again as arguments)

ALLOWED = dict.fromkeys(("allow_create", "allow_destroy", "allow_migrate"), True)


@pytest.fixture
def mend(doctor, sim):
    """The doctor must fail, and pass once obeyed. Gives what it said, and its commands."""

    def fail_then_pass(**settings):
        status, findings = doctor(**settings)
        assert status == 1
        obey(sim.cluster, findings)
        assert doctor(**settings) == (0, [])
        said = " ".join(each["message"] for each in findings)
        return said, [command for each in findings for command in each["commands"]]

    sim.cluster.access.groups.add(GROUP)
    return fail_then_pass


def denials(access):
    return {(path, holder.name) for path, holder, role, _ in access.acl if role == "NoAccess"}


@pytest.mark.parametrize("holder", [USER, TOKEN, GROUP])
def test_no_access_is_lifted_for_us_and_for_nobody_else(mend, sim, holder):
    access = sim.cluster.access
    sim.cluster.add_guest(100, "pve1", pool="a/b")
    for path in (*AUDITED, "/vms", "/pool", "/pool/it's $(a) pool"):
        access.add_entry(path, "NoAccess", "ann@pve", "guests")
        others = denials(access)
        access.add_entry(path, "NoAccess", holder)
        said, _ = mend(**ALLOWED)
        assert f"on {path}" in said
        assert denials(access) == others | ({(path, GROUP)} if holder == GROUP else set())


def test_deleting_the_denial_is_all_where_that_is_enough(mend, sim):
    sim.cluster.add_guest(100, "pve1", pool="a")
    sim.cluster.access.add_entry("/pool/a", "NoAccess", TOKEN)
    _, commands = mend(**ALLOWED)
    assert commands == [f"pveum acl delete /pool/a --roles NoAccess --tokens '{TOKEN}'"]


def test_no_access_on_the_root_is_lifted_though_it_hides_the_acl(mend, sim):
    sim.cluster.access.add_entry("/", "NoAccess", USER)
    mend()
    assert denials(sim.cluster.access) == set()


def test_a_password_is_mended_without_a_token(mend, sim):
    access = sim.cluster.access
    access.separate_token = False
    access.add_entry("/vms/100", "NoAccess", USER)
    _, commands = mend(token=None, user=USER, password=access.password)
    assert commands == [f"pveum acl delete /vms/100 --roles NoAccess --users {USER}"]


@pytest.mark.parametrize("holder", [USER, TOKEN, GROUP])
def test_a_grant_takes_away_nothing_that_another_purpose_needs(mend, sim, holder):
    access = sim.cluster.access
    access.roles["Space"] = {"Datastore.AllocateSpace"}
    access.add_entry("/storage/local-lvm", "Space", holder)
    said, _ = mend(**ALLOWED)
    assert said.startswith("sync lacks Datastore.Audit on /storage/local-lvm.")


def test_one_run_mends_the_root_and_the_entries_below_it(mend, sim):
    sim.cluster.revoke("/", *PROVISIONER)
    sim.cluster.access.add_entry("/vms/100", "PVEAuditor", TOKEN)
    sim.cluster.access.add_entry("/vms/101", "PVEAuditor", "guests")
    _, commands = mend(**ALLOWED)
    assert [each.split()[3] for each in commands if " acl " in each] == ["/", "/vms/100"]


def test_a_role_that_exists_gains_what_it_lacks_and_keeps_the_rest(mend, sim):
    sim.cluster.revoke("/", *PROVISIONER)
    sim.cluster.access.roles["PlacementCreate"] = {"VM.Allocate", "VM.Snapshot"}
    mend(allow_create=True)
    assert {"VM.Clone", "VM.Snapshot"} <= sim.cluster.access.roles["PlacementCreate"]


@pytest.mark.parametrize(
    ("config", "mapping"),
    [
        ({"cpu": "custom-fleet"}, "cpu/fleet"),
        ({"virtiofs0": "share"}, "dir/share"),
        ({"usb0": "mapping=key"}, "usb/key"),
        ({"rng0": "source=/dev/hwrng"}, "hwrng"),
    ],
)
def test_a_templates_mappings_need_mapping_use(doctor, mend, sim, config, mapping):
    cluster = sim.cluster
    cluster.revoke("/", "Mapping.Use")
    cluster.add_guest(100, "pve1", config=config)
    assert doctor(allow_create=True) == (0, [])
    cluster.add_guest(900, "pve1", template=True, config=config)
    assert doctor() == (0, [])
    said, _ = mend(allow_create=True)
    assert f"allow_create lacks Mapping.Use on /mapping/{mapping}." in said
    sim.client().nodes("pve1").qemu(900).clone.post(newid=200)
    assert 200 in cluster.guests

    cluster.revoke("/", "Mapping.Use")
    cluster.grant(f"/mapping/{mapping}", "Mapping.Use")
    assert doctor(allow_create=True) == (0, [])


def test_a_custom_cpu_needs_no_mapping_on_version_8(doctor, sim):
    sim.cluster.version = 8
    sim.cluster.revoke("/", "Mapping.Use")
    sim.cluster.add_guest(900, "pve1", template=True, config={"cpu": "custom-fleet"})
    assert doctor(allow_create=True) == (0, [])


@pytest.mark.parametrize("fresh", [True, False], ids=["gone", "exists"])
def test_a_rejected_token_is_made_anew(doctor, sim, fresh):
    old = sim.token
    _, [finding] = doctor(token=f"{TOKEN}=wrong")
    NodeShell(sim.cluster, fresh).run(2 * finding["commands"])
    assert sim.token != old
    assert doctor() == (0, [])


def test_the_commands_of_init_leave_the_token_as_it_is_on_a_second_run(doctor, sim):
    sim.cluster.revoke("/")
    shell = NodeShell(sim.cluster, fresh=True)
    commands = [line for line in init.TOKEN_HELP.splitlines() if "pveum" in line]
    shell.run(commands)
    token = sim.token
    shell.run(commands)
    assert (sim.token, doctor()) == (token, (0, []))


def test_an_iscsi_storage_has_no_size_and_is_not_called_inactive(doctor, sim):
    luns = sim.cluster.add_storage("luns", size_gb=0, shared=True, type="iscsi", content="images")
    assert doctor() == (0, [])
    luns.inactive_on = {"pve2"}
    assert [each["message"] for each in doctor()[1]] == ["luns is inactive on pve2."]
