import pytest

from tests.guards.routes import NODE
from tests.support import busy


@pytest.fixture
def busy_lab(make_lab):
    lab = make_lab(4, top=busy.TOP, **busy.CLUSTER)
    lab.owner = busy.fill(lab)
    lab.api.post("/resource_providers", {"name": "plain", "uuid": NODE}).ok()
    lab.api.set_on_provider(NODE, "inventories", {"VCPU": {"total": 8}})
    return lab
