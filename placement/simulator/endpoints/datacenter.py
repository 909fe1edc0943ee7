"""Version, membership and cluster-wide settings."""

from copy import deepcopy

from ..errors import ApiError, BadParameters
from ..parameters import text, vmid
from ..routing import Call, route
from ..volumes import Json

RELEASES = {8: "8.2.2", 9: "9.1.1"}
REPOID = "0123456789abcdef"


@route("GET", "/version")
@route("GET", "/nodes/{node}/version")
def version(call: Call) -> Json:
    number = RELEASES[call.state.version]
    return {"version": number, "release": number.rpartition(".")[0], "repoid": REPOID}


@route("GET", "/cluster/status")
def status(call: Call) -> list[Json]:
    state = call.state
    state.access.require("/", "Sys.Audit")
    rows: list[Json] = [
        {
            "type": "node",
            "id": f"node/{node.name}",
            "name": node.name,
            "nodeid": 0 if state.standalone else number,
            "ip": node.address.partition("/")[0],
            "level": "",
            "online": int(node.online),
            "local": int(node.name == call.answering_node),
        }
        for number, node in enumerate(state.nodes.values(), 1)
    ]
    if state.standalone:
        return rows
    cluster = {"type": "cluster", "id": "cluster", "name": state.name, "nodes": len(rows)}
    return [cluster | {"version": len(rows), "quorate": int(state.quorate)}, *rows]


@route("GET", "/cluster/config/nodes")
def corosync_nodes(call: Call) -> list[Json]:
    call.state.access.require("/", "Sys.Audit")
    return [
        {"node": node.name, "name": node.name, "nodeid": str(number)}
        | {"quorum_votes": str(node.votes), "ring0_addr": node.address.partition("/")[0]}
        for number, node in enumerate(call.state.nodes.values(), 1)
        if not call.state.standalone
    ]


@route("GET", "/cluster/config/qdevice")
def qdevice(call: Call) -> Json:
    call.state.access.require("/", "Sys.Audit")
    return dict(call.state.qdevice)


@route("GET", "/cluster/options")
def options(call: Call) -> Json:
    settings: Json = {"keyboard": "en-us", "mac_prefix": "BC:24:11"}
    if call.state.next_id_range:
        lower, upper = call.state.next_id_range
        settings["next-id"] = {"lower": str(lower), "upper": str(upper)}
    return (
        settings | deepcopy(call.state.options)
        if call.state.access.allows("/", "Sys.Audit")
        else {}
    )


@route("GET", "/cluster/nextid", {"vmid": vmid})
def next_id(call: Call) -> str:
    guests = call.state.guests
    if wanted := call.params.get("vmid"):
        if wanted in guests:
            raise BadParameters(vmid=f"VM {wanted} already exists")
        return str(wanted)
    lower, upper = call.state.next_id_range or (100, 1_000_000)
    for candidate in range(lower, upper):
        if candidate not in guests:
            return str(candidate)
    raise ApiError(f"unable to get any free VMID in range [{lower}, {upper}]")


@route("GET", "/cluster/mapping/pci", {"check-node": text})
def pci_mappings(call: Call) -> list[Json]:
    return _mappings(call, "pci")


@route("GET", "/cluster/mapping/usb", {"check-node": text})
def usb_mappings(call: Call) -> list[Json]:
    return _mappings(call, "usb")


@route("GET", "/cluster/mapping/dir", {"check-node": text})
def directory_mappings(call: Call) -> list[Json]:
    return _mappings(call, "dir")


def _mappings(call: Call, kind: str) -> list[Json]:
    any_of = ("Mapping.Audit", "Mapping.Use", "Mapping.Modify")
    return [
        deepcopy(mapping)
        for name, mapping in call.state.mappings[kind].items()
        if call.state.access.allows(f"/mapping/{kind}/{name}", *any_of)
    ]
