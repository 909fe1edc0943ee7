"""For storages, networks and HA entries, the simulator answers as Proxmox's own code did."""

import json
import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from api_schema import SCHEMA_FILE

from placement.proxmox import addresses, node_replies, storage_replies
from placement.simulator import PROVISIONER, Simulator
from tests.support.lab import with_nodes

FILES = {"pve9.2-auditor": 9, "pve9.2-builder": 9, "pve8.4": 8}
# Of each call: our parser, and the keys that it reads.
CALLS = {
    r"/nodes/\w+/storage": (
        lambda data: node_replies.parse_node_storages(data, "pve1"),
        "storage type shared content active enabled total used avail",
    ),
    r"/nodes/\w+/storage/\w+/content": (storage_replies.parse_volumes, "volid content size vmid"),
    r"/nodes/\w+/network": (addresses.parse_node_addresses, "iface type address cidr"),
    r"/cluster/ha/resources": (list, "sid type state"),
}


def recorded(name, pattern):
    """The query and data of each success."""
    for line in (SCHEMA_FILE.parent / f"recorded/{name}.jsonl").read_text().splitlines():
        exchange = json.loads(line)
        url = urlsplit(exchange["uri"])
        if exchange["status"] == 200 and re.fullmatch(f"/api2/json{pattern}", url.path):
            yield dict(parse_qsl(url.query)), exchange["body"]["data"]


def shapes(rows, keys):
    return {frozenset((key, type(row[key])) for key in keys.split() if key in row) for row in rows}


@pytest.fixture(params=FILES)
def bench(request):
    cluster = with_nodes(2, version=FILES[request.param])
    cluster.add_storage("nas", shared=True, type="dir", content="images,rootdir,vztmpl")
    cluster.add_file("nas:vztmpl/debian.tar.zst")
    cluster.add_guest(100, "pve1", storage="nas")
    cluster.add_ha_resource(100)
    with Simulator(cluster) as sim:
        yield request.param, sim


@pytest.mark.parametrize("pattern", CALLS)
def test_the_keys_that_we_read_have_the_recorded_types(bench, pattern):
    (_, sim), (parse, keys) = bench, CALLS[pattern]
    real = [(query, data) for name in FILES for query, data in recorded(name, pattern)]
    for _, data in real:
        parse(data)
    path = pattern.replace(r"\w+", "pve1", 1).replace(r"\w+", "nas").lstrip("/")
    ours = sim.client().get(path, **({"type": "any_bridge"} if "network" in path else {}))
    assert ours
    assert shapes(ours, keys) <= shapes((row for _, data in real for row in data), keys)


def test_an_auditor_is_listed_templates_and_no_guests_volumes(bench):
    _, sim = bench
    [(_, real), *_] = (
        each
        for each in recorded("pve9.2-auditor", "/nodes/pve1/storage/nas/content")
        if not each[0]
    )
    sim.cluster.revoke("/", *PROVISIONER)
    ours = sim.client().nodes("pve1").storage("nas").content.get()
    assert [row["content"] for row in ours] == [row["content"] for row in real] == ["vztmpl"]
