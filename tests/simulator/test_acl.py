"""The ACL, and what it lets the account see and clone."""

import pytest

from .support import refusal, rows

USER, TOKEN = "placement@pve", "placement@pve!sync"


@pytest.mark.parametrize("path", ["/vms/102", "/pool/a", "/pool/a/b"])
@pytest.mark.parametrize(("type", "holder"), [("user", USER), ("token", TOKEN), ("group", "bots")])
def test_no_access_hides_a_guest_and_shows_only_in_the_acl(cluster, api, path, type, holder):
    cluster.add_guest(102, "pve1", pool="a/b")
    assert "VM.Audit" in api.access.permissions.get()["/vms/102"]
    cluster.access.groups.add("bots")
    cluster.access.add_entry(path, "NoAccess", holder)
    assert "qemu/102" not in rows(api)
    assert not {path, "/vms/102"} & api.access.permissions.get().keys()
    assert api.access.permissions.get(path=path) == {path: {}}
    entry = {"path": path, "type": type, "ugid": holder, "roleid": "NoAccess", "propagate": 1}
    assert entry in api.access.acl.get()
    cluster.revoke("/access", "Sys.Audit")
    assert api.access.acl.get() == []


@pytest.mark.parametrize("version", [8, 9])
def test_an_auditor_may_ask_guest_agents_only_on_version_9(cluster, api, version):
    cluster.revoke("/")
    cluster.access.add_entry("/", "PVEAuditor")
    held = api.access.permissions.get()["/"]
    assert ("VM.Audit" in held, "VM.GuestAgent.Audit" in held) == (True, version == 9)


@pytest.mark.parametrize(
    ("config", "mapping"),
    [
        ({"hostpci0": "mapping=gpu,pcie=1"}, "pci/gpu"),
        ({"usb0": "mapping=key"}, "usb/key"),
        ({"virtiofs0": "share,cache=never"}, "dir/share"),
        ({"rng0": "source=/dev/hwrng"}, "hwrng"),
        ({"cpu": "custom-fleet,flags=+aes"}, "cpu/fleet"),
    ],
)
def test_a_clone_needs_the_use_of_each_mapping(cluster, api, config, mapping):
    cluster.configure_guest(900, **config)
    cluster.revoke("/", "Mapping.Use")
    clone = api.nodes("pve1").qemu(900).clone.post
    error = refusal(clone, newid=200)
    assert error.status_code == 403
    assert error.content == f"Permission check failed (/mapping/{mapping}, Mapping.Use)"
    cluster.grant(f"/mapping/{mapping}", "Mapping.Use")
    clone(newid=200)
    assert 200 in cluster.guests


@pytest.mark.parametrize("version", [8])
def test_version_8_clones_a_custom_cpu_without_a_privilege(cluster, api):
    cluster.configure_guest(900, cpu="custom-fleet")
    cluster.revoke("/", "Mapping.Use")
    api.nodes("pve1").qemu(900).clone.post(newid=200)
    assert cluster.guests[200].config["cpu"] == "custom-fleet"
