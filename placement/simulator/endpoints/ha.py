"""What the HA manager shows."""

import time

from ..errors import ApiError, BadParameters
from ..model import Guest
from ..parameters import count, each, flag, matching, one_of, text
from ..routing import Call, route
from ..state import State
from ..volumes import Json

_DEFAULTS = {"state": "started", "failback": 1}
_RESOURCE = {
    "sid": matching(r"((vm|ct):)?\d+", "HA resource ID"),
    "state": one_of("started", "stopped", "enabled", "disabled", "ignored"),
    "type": one_of("vm", "ct"),
    "failback": flag,
    **each(count, "max_restart max_relocate"),
    **each(text, "comment group"),
}


def node_states(state: State) -> dict[str, str]:
    """Give each node's state. The manager knows of none until HA has had something to do."""
    nodes = state.nodes.values()
    if not state.ha.resources and not any(node.maintenance for node in nodes):
        return {}
    return {
        node.name: "unknown" if not node.online else "maintenance" if node.maintenance else "online"
        for node in nodes
    }


def service_state(state: State, guest: Guest) -> str:
    requested: str = state.ha.resources[guest.vmid]["state"]
    if guest.vmid in state.ha.failed:
        return "error"
    if requested != "ignored" and (guest.bound_for or guest.config.get("lock") == "migrate"):
        return "migrate"
    return "stopped" if requested == "disabled" else requested


@route("GET", "/cluster/ha/resources", {"type": one_of("vm", "ct")})
def resources(call: Call) -> list[Json]:
    state = _audited(call)
    rows = [
        {"sid": guest.sid, "type": guest.noun.lower()}
        | {k: v for k, v in state.ha.resources[guest.vmid].items() if _DEFAULTS.get(k) != v}
        for guest in (*state.guests.values(), *state.orphans)
        if guest.vmid in state.ha.resources
    ]
    return [row for row in rows if call.params.get("type") in (None, row["type"])]


@route("POST", "/cluster/ha/resources", _RESOURCE, ("sid",))
def add_resource(call: Call) -> None:
    state, options = call.state, {"state": "started"} | call.params
    if state.version < 9 and "failback" in options:
        raise BadParameters(failback="property is not defined in schema")
    state.access.require("/", "Sys.Console")
    state.check_quorum()
    sid = options.pop("sid")
    guest = state.guests.get(int(sid.rpartition(":")[2]))
    if guest is None or sid not in (guest.sid, str(guest.vmid)):
        raise ApiError(f"unable to find configuration file for {sid} on any node")
    if guest.vmid in state.ha.resources:
        raise ApiError(f"create resource failed: resource ID '{guest.sid}' already defined")
    if "group" in options and state.version >= 9 and not state.ha.groups:
        raise ApiError("invalid parameter 'group': ha groups have been migrated to rules")
    options["state"] = options["state"].replace("enabled", "started")
    state.ha.add(guest, **options | {"type": None})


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
        row |= {"node": guest.node, "state": service_state(state, guest)}
        rows.append(row | {"status": f"{guest.sid} ({guest.node}, {row['state']})"})
    return rows


@route("GET", "/cluster/ha/status/manager_status")
def manager_status(call: Call) -> Json:
    state = _audited(call)
    nodes = node_states(state)
    manager: Json = {"node_status": nodes}
    if nodes:
        services = {guest.sid: _service(state, guest) for guest in _managed(state)}
        manager |= {"master_node": next(iter(nodes)), "service_status": services}
    quorum = {"node": call.answering_node, "quorate": str(int(state.quorate))}
    return {"manager_status": manager, "quorum": quorum}


def _service(state: State, guest: Guest) -> Json:
    row = {"node": guest.node, "state": service_state(state, guest)}
    return row | {"target": guest.bound_for} if guest.bound_for else row


def _audited(call: Call) -> State:
    call.state.access.require("/", "Sys.Audit")
    return call.state


def _managed(state: State) -> list[Guest]:
    return [guest for guest in state.guests.values() if state.ha.manages(guest.vmid)]
