"""A node's live status, its power and its network."""

from .. import rebooting
from ..measures import measure_node
from ..parameters import one_of
from ..routing import Call, route
from ..volumes import Json
from .datacenter import RELEASES, REPOID

_KERNEL = {"sysname": "Linux", "release": "6.8.4-2-pve", "version": "#1 SMP", "machine": "x86_64"}
_LISTED_BY = {
    None: ("eth", "bridge"),
    "any_bridge": ("bridge", "vnet"),
    "any_local_bridge": ("bridge",),
    "include_sdn": ("eth", "bridge", "vnet"),
}
_INTERFACE_TYPE = one_of(
    *filter(None, _LISTED_BY), "bridge", "bond", "eth", "alias", "vlan", "vnet", "OVSBridge"
)


@route("GET", "/nodes/{node}/status")
def status(call: Call) -> Json:
    node = call.node
    call.state.access.require(f"/nodes/{node.name}", "Sys.Audit")
    figures = measure_node(node, call.state.guests_on(node.name), call.state.clock())
    memory = _space(figures["maxmem"], figures["mem"])
    if call.state.version >= 9:
        memory["available"] = memory["free"]
    rootfs = _space(figures["maxdisk"], figures["disk"])
    vendor = {"vendor": node.cpu_vendor} if node.cpu_vendor and call.state.version >= 9 else {}
    return {
        "cpu": figures["cpu"],
        "uptime": figures["uptime"],
        "loadavg": [f"{load:.2f}" for load in node.loadavg],
        "cpuinfo": {
            "cpus": node.cpus,
            "cores": max(node.cpus // 2, 1),
            "sockets": node.sockets,
            "model": node.cpu_model,
            "flags": node.cpu_flags,
            "mhz": "2400.000",
            "hvm": "1",
            **vendor,
        },
        "memory": memory,
        "swap": _space(0, 0),
        "rootfs": rootfs | {"avail": rootfs["free"]},
        "pveversion": f"pve-manager/{RELEASES[call.state.version]}/{REPOID}",
        "current-kernel": dict(_KERNEL),
        "boot-info": {"mode": "efi"},
    }


@route("POST", "/nodes/{node}/status", {"command": one_of("reboot")}, ("command",))
def reboot(call: Call) -> None:
    call.state.access.require(f"/nodes/{call.node.name}", "Sys.PowerMgmt")
    rebooting.begin(call.state, call.node)


@route("GET", "/nodes/{node}/network", {"type": _INTERFACE_TYPE})
def network(call: Call) -> list[Json]:
    node = call.node
    types = {"eno1": "eth"}
    for name in (*node.bridges, *node.vnets):
        if call.state.access.allows(node.bridge_path(name), "SDN.Audit", "SDN.Use"):
            types[name] = "vnet" if name in node.vnets else "bridge"
    wanted = call.params.get("type")
    static = {"method": "static", "cidr": node.address, "address": node.address.partition("/")[0]}
    static |= {"gateway": node.gateway} if node.gateway else {}
    return [
        {"iface": name, "type": type}
        | (
            {"active": "1"}
            if type == "vnet"
            else {"active": 1, "method": "manual", "families": ["inet"]}
        )
        | (static if [name] == node.bridges[:1] else {})
        for name, type in types.items()
        if type in _LISTED_BY.get(wanted, (wanted,))
    ]


def _space(total: int, used: int) -> Json:
    return {"total": total, "used": used, "free": total - used}
