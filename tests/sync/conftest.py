import pytest

GIB = 1024
SMALL = {"VCPU": 2, "MEMORY_MB": 4 * GIB, "DISK_GB": 20}


@pytest.fixture(params=[8, 9], ids=["pve8", "pve9"])
def any_lab(make_lab, request):
    return make_lab(version=request.param)


def build(lab, claim, node=None, **options):
    """Make a claim's guest by hand, at the size of SMALL unless told otherwise."""
    place = claim["placement"]
    sizes = {"name": claim["name"], "cores": 2, "memory_mb": 4 * GIB, "disk_gb": 20}
    lab.cluster.add_guest(place["vmid"], node or place["node"], **sizes | options)
    return place["vmid"]


def add_small(lab, vmid, node, **options):
    sizes = {"cores": 2, "memory_mb": 4 * GIB, "disk_gb": 20}
    lab.cluster.add_guest(vmid, node, **sizes | options)


def actions(lab):
    """Of the events, oldest first."""
    return [event["action"] for event in reversed(lab.api.get("/events").ok()["events"])]


def free(lab, name, resource_class):
    return lab.provider(name).free(resource_class)
