"""`/cluster/resources`: current existence joined with cached figures, filtered in silence."""

from collections.abc import Iterator

from ..parameters import one_of
from ..routing import Call, route
from ..state import State
from ..volumes import Json
from .ha import node_states, service_state

_NODE_SIZES = ("maxcpu", "maxmem", "maxdisk", "level")


@route("GET", "/cluster/resources", {"type": one_of("vm", "storage", "node", "sdn")})
def resources(call: Call) -> list[Json]:
    sources = {"pool": _pools, "vm": _guests, "node": _nodes, "storage": _storages, "sdn": _zones}
    wanted = [call.params["type"]] if "type" in call.params else sources
    _refresh(call.state)
    return [row for type in wanted for row in sources[type](call.state)]


@route("GET", "/nodes")
def nodes(call: Call) -> list[Json]:
    _refresh(call.state)
    return list(_nodes(call.state))


def _refresh(state: State) -> None:
    if not state.publish_every:
        state.publish()


def _pools(state: State) -> Iterator[Json]:
    for pool in sorted(state.pools):
        if state.access.allows(f"/pool/{pool}", "Pool.Audit"):
            members = [state.cached(g.vmid) for g in state.guests.values() if g.pool == pool]
            running = [member for member in members if member.get("uptime")]
            sums = {key: sum(row[key] for row in running) for key in ("maxcpu", "maxmem", "mem")}
            sums |= {k: max((row[k] for row in running), default=0) for k in ("cpu", "uptime")}
            yield {"id": f"/pool/{pool}", "type": "pool", "pool": pool, **sums}


def _guests(state: State) -> Iterator[Json]:
    for vmid, guest in state.guests.items():
        if not state.access.allows_guest(vmid, guest.pool, "VM.Audit"):
            continue
        row: Json = {"id": f"{guest.type}/{vmid}", "type": guest.type, "vmid": vmid}
        row |= {"node": guest.node, "status": "unknown", **state.cached(vmid)}
        row |= {key: guest.config[key] for key in ("lock", "tags") if key in guest.config}
        if guest.pool and state.access.allows(f"/pool/{guest.pool}", "Pool.Audit"):
            row["pool"] = guest.pool
        if vmid in state.ha.resources:
            row["hastate"] = service_state(state, guest)
        yield row


def _nodes(state: State) -> Iterator[Json]:
    ha_states = node_states(state) if state.version >= 9 else {}
    for name, node in state.nodes.items():
        figures = state.cached(f"node/{name}")
        status = "offline" if not node.online else "online" if figures else "unknown"
        visible = list(figures) if node.online else _NODE_SIZES
        if not state.access.allows(f"/nodes/{name}", "Sys.Audit"):
            visible = ["level"]
        row: Json = {"id": f"node/{name}", "type": "node", "node": name, "status": status}
        row |= {key: figures[key] for key in visible if key in figures}
        if figures:
            row["cgroup-mode"] = 2
        if name in ha_states:
            row["hastate"] = ha_states[name]
        yield row


def _storages(state: State) -> Iterator[Json]:
    for name, storage in state.storages.items():
        if not state.access.allows(f"/storage/{name}", "Datastore.Audit"):
            continue
        for node in filter(storage.enabled_on, state.nodes):
            figures = state.cached(f"storage/{node}/{name}")
            yield {
                "id": f"storage/{node}/{name}",
                "type": "storage",
                "storage": name,
                "node": node,
                "status": "available" if figures else "unknown",
                "plugintype": storage.type,
                "shared": int(storage.shared),
                "content": storage.content,
                **figures,
            }


def _zones(state: State) -> Iterator[Json]:
    zone = "localnetwork"
    if not state.access.allows(f"/sdn/zones/{zone}", "SDN.Audit"):
        return
    for node in state.nodes:
        if state.version >= 9:
            row = {"id": f"network/{node}/zone/{zone}", "type": "network", "network": zone}
            row["network-type"] = "zone"
        else:
            row = {"id": f"sdn/{node}/{zone}", "type": "sdn", "sdn": zone}
        yield row | {"node": node, "status": "ok"}
