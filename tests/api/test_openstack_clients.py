"""OpenStack's own clients, unchanged, as docs/placement-api.md shows them."""

import os
import subprocess
import sys
from uuid import uuid4

import openstack
import pytest

from tests.support.api import ADMIN_TOKEN


@pytest.fixture
def server(serve, monkeypatch, tmp_path):
    """The clients must find no cloud of the developer's."""
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return serve(workers=1)


def test_the_openstack_command_places_a_guest(server):
    node, guest = str(uuid4()), uuid4()
    holding = f"--allocation rp={node},VCPU=6 --project-id web --user-id me"
    # One process reads them all, since it takes seconds to start.
    script = f"""
        resource provider create pve1 --uuid {node}
        resource provider inventory set {node} --resource VCPU=8 --resource MEMORY_MB=8192
        allocation candidate list --resource VCPU=6 -f value
        resource provider allocation set {guest} {holding}
        resource provider allocation set {uuid4()} {holding}
    """
    command = [sys.executable, "-m", "openstackclient.shell", "--os-auth-type", "admin_token"]
    command += ["--os-endpoint", server.url, "--os-token", ADMIN_TOKEN]
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    assert server.api.providers() == {"pve1": node}, done.stderr
    assert f"1 VCPU=6 {node} " in done.stdout, done.stderr
    assert server.api.held_by(guest) == {node: {"VCPU": 6}}, done.stderr
    assert "pve1 has no capacity for 6 more VCPU" in done.stderr


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_openstacksdk_places_a_guest(server):
    auth, guest = {"endpoint": server.url, "token": ADMIN_TOKEN}, str(uuid4())
    options = {"load_yaml_config": False, "load_envvars": False}
    with openstack.connect(auth_type="admin_token", auth=auth, **options) as connection:
        placement = connection.placement
        node = placement.create_resource_provider(name="pve1")
        placement.create_resource_provider_inventory(node, "VCPU", total=8)
        [best] = placement.allocation_candidates(resources="VCPU:2")
        placement.update_allocation(
            guest,
            allocations=best.allocations,
            consumer_generation=None,
            consumer_type="INSTANCE",
            project_id="web",
            user_id="me",
        )
        assert [each.name for each in placement.resource_providers()] == ["pve1"]
    assert server.api.held_by(guest) == {node.id: {"VCPU": 2}}
