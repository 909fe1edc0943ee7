"""Addresses outside guests' configs: the SDN's, and those that running guests report."""

from ipaddress import ip_interface

from ..errors import ApiError
from ..model import Guest
from ..parameters import each, flag
from ..routing import Call, route
from ..volumes import Json

_STAGES = each(flag, "pending running")


@route("GET", "/cluster/sdn/vnets", _STAGES)
def vnets(call: Call) -> list[Json]:
    return [{"vnet": name, "zone": zone, "type": "vnet"} for name, zone in _visible(call).items()]


@route("GET", "/cluster/sdn/vnets/{vnet}/subnets", _STAGES)
def subnets(call: Call) -> list[Json]:
    vnet = call.path["vnet"]
    if vnet not in _visible(call):
        raise ApiError(f"sdn '{vnet}' does not exist")
    return [{"vnet": vnet, "type": "subnet", **row} for row in call.state.subnets.get(vnet, ())]


@route("GET", "/cluster/sdn/ipams/{ipam}/status")
def ipam(call: Call) -> list[Json]:
    if call.path["ipam"] != "pve":
        raise ApiError("Currently only PVE IPAM is supported!")
    zones = _visible(call)
    return [row | {"zone": zones[row["vnet"]]} for row in call.state.ipam if row["vnet"] in zones]


@route("GET", "/nodes/{node}/lxc/{vmid}/interfaces")
def container_interfaces(call: Call) -> list[Json] | None:
    guest = call.guest("VM.Audit")
    if not guest.running:
        return None
    return [
        row | {"hwaddr": row["hardware-address"]} for row in _interfaces(guest, "inet", "inet6")
    ]


@route("GET", "/nodes/{node}/qemu/{vmid}/agent/network-get-interfaces")
def agent_interfaces(call: Call) -> Json:
    guest = call.guest("VM.GuestAgent.Audit" if call.state.version >= 9 else "VM.Monitor")
    if str(guest.config.get("agent", "")).removeprefix("enabled=")[:1] != "1":
        raise ApiError("No QEMU guest agent configured")
    if not guest.running:
        raise ApiError(f"VM {guest.vmid} is not running")
    if not guest.agent_runs:
        raise ApiError("QEMU guest agent is not running")
    return {"result": _interfaces(guest, "ipv4", "ipv6")}


def _interfaces(guest: Guest, four: str, six: str) -> list[Json]:
    own = {"lo": ["127.0.0.1/8", "::1/128"], "eth0": [*guest.addresses, "fe80::1/64"]}
    return [
        {
            "name": name,
            "hardware-address": "00:00:00:00:00:00",
            "ip-addresses": [
                {
                    "ip-address": str(each.ip),
                    "ip-address-type": four if each.version == 4 else six,
                    "prefix": each.network.prefixlen,
                }
                for each in map(ip_interface, addresses)
            ],
        }
        for name, addresses in own.items()
    ]


def _visible(call: Call) -> dict[str, str]:
    """Give the zone of each vnet that the caller may see."""
    return {
        vnet: zone
        for node in call.state.nodes.values()
        for vnet, zone in node.vnets.items()
        if call.state.access.allows(node.bridge_path(vnet), "SDN.Audit", "SDN.Allocate")
    }
