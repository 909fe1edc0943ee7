"""What the HA manager shows."""

import time

from ..errors import ApiError
from ..model import Guest
from ..parameters import one_of, text
from ..routing import Call, route
from ..state import State
from ..volumes import Json


def node_states(state: State) -> dict[str, str]:
    """Empty until HA has had something to do: the manager then has no record of any node."""
    nodes = state.nodes.values()
    if not state.ha.resources and not any(node.maintenance for node in nodes):
        return {}
    return {
        node.name: "unknown" if not node.online else "maintenance" if node.maintenance else "online"
        for node in nodes
    }


def service_state(guest: Guest) -> str:
    return "migrate" if guest.config.get("lock") == "migrate" else _requested_state(guest)


@route("GET", "/cluster/ha/resources", {"type": one_of("vm", "ct")})
def resources(call: Call) -> list[Json]:
    state = _audited(call)
    rows = []
    for guest in (*_managed(state), *(g for g in state.orphans if g.vmid in state.ha.resources)):
        row = {"sid": guest.sid, "type": guest.noun.lower()}
        if not guest.running:  # The default state is left out.
            row["state"] = "stopped"
        if group := state.ha.resources[guest.vmid]:
            row["group"] = group
        rows.append(row)
    return [row for row in rows if call.params.get("type") in (None, row["type"])]


@route("GET", "/cluster/ha/groups")
def groups(call: Call) -> list[Json]:
    state = _audited(call)
    # A cluster that was upgraded keeps its groups until they are converted.
    if state.version >= 9 and not state.ha.groups:
        raise ApiError("cannot index groups: ha groups have been migrated to rules")
    return [dict(group) for group in state.ha.groups.values()]


@route(
    "GET",
    "/cluster/ha/rules",
    {"type": one_of("node-affinity", "resource-affinity"), "resource": text},
    since=9,
)
def rules(call: Call) -> list[Json]:
    return [
        dict(rule)
        for rule in _audited(call).ha.rules.values()
        if call.params.get("type") in (None, rule["type"])
        and call.params.get("resource") in (None, *rule["resources"].split(","))
    ]


@route("GET", "/cluster/ha/status/current")
def current_status(call: Call) -> list[Json]:
    state = _audited(call)
    now = int(state.clock())
    quorum: Json = {"id": "quorum", "type": "quorum", "node": call.answering_node}
    quorum["status"] = "OK" if state.quorate else f"No quorum on node '{call.answering_node}'!"
    rows = [quorum | {"quorate": int(state.quorate)}]
    words = {"online": "active", "maintenance": "maintenance mode"}
    for node, node_state in node_states(state).items():
        status = f"{node} ({words.get(node_state, 'old timestamp - dead?')}, {time.ctime(now)})"
        rows.append(
            {"id": f"lrm:{node}", "type": "lrm", "node": node, "status": status, "timestamp": now}
        )
    for guest in _managed(state):
        row = {"id": f"service:{guest.sid}", "type": "service", "sid": guest.sid}
        row |= {"node": guest.node, "state": service_state(guest)}
        rows.append(row | {"status": f"{guest.sid} ({guest.node}, {row['state']})"})
    return rows


@route("GET", "/cluster/ha/status/manager_status")
def manager_status(call: Call) -> Json:
    state = _audited(call)
    nodes = node_states(state)
    manager: Json = {"node_status": nodes}
    if nodes:
        services = {g.sid: {"node": g.node, "state": service_state(g)} for g in _managed(state)}
        manager |= {"master_node": next(iter(nodes)), "service_status": services}
    quorum = {"node": call.answering_node, "quorate": str(int(state.quorate))}
    return {"manager_status": manager, "quorum": quorum}


def _audited(call: Call) -> State:
    call.state.access.require("/", "Sys.Audit")
    return call.state


def _managed(state: State) -> list[Guest]:
    return [state.guests[vmid] for vmid in state.ha.resources if vmid in state.guests]


def _requested_state(guest: Guest) -> str:
    return "started" if guest.running else "stopped"
