import pytest


@pytest.fixture
def node(api):
    return api.add_provider("pve1", VCPU=8, MEMORY_MB=8192)
