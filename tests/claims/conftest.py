import pytest

SMALL = {"VCPU": 1}
NO_CAPACITY = "placement.not_enough_resources"
POOLS = {"prod": {"network": "192.0.2.0/24", "range": ["192.0.2.10", "192.0.2.12"]}}


@pytest.fixture
def site(make_site):
    return make_site(ip_pools=POOLS)


@pytest.fixture
def nodes(api):
    """Three equal providers that sync does not manage."""
    return {name: api.add_provider(name, VCPU=8, MEMORY_MB=8192, DISK_GB=100) for name in "abc"}


def placed(answer, key="node"):
    return answer.ok()["placement"][key]


def refusal(answer):
    assert answer.status == 409, answer.content
    return answer.code


def names(api, query=""):
    return [claim["name"] for claim in api.get(f"/claims?{query}").ok()["claims"]]


def used(api, resource_class="VCPU"):
    """By provider name, leaving out those that use none."""
    amounts = {name: api.usage(uuid).get(resource_class) for name, uuid in api.providers().items()}
    return {name: amount for name, amount in amounts.items() if amount}


def set_total(api, uuid, **totals):
    held = api.get(f"/resource_providers/{uuid}/inventories").ok()["inventories"]
    api.set_on_provider(uuid, "inventories", held | {c: {"total": n} for c, n in totals.items()})
