"""Proxmox's HA manager: where it lets a resource be, and the moves that it makes by itself."""

from collections import Counter
from collections.abc import Iterator

from . import power
from .errors import ApiError
from .migration import start_migration
from .migration_checks import Move
from .model import Guest
from .state import State
from .tasks import Steps, Task
from .volumes import Json


def run_round(state: State) -> None:
    """Bring each resource a step nearer to its requested state and its best nodes."""
    if not state.quorate or state.tasks.ha_has_requests:
        return
    for guest in _managed(state):
        if guest.vmid in state.ha.failed or _is_busy(state, guest):
            continue
        if state.ha.resources[guest.vmid]["state"] != "started":
            if guest.running:
                power.stop(state, guest, "root@pam")
        elif target := _better_node(state, guest):
            if state.nodes[guest.node].maintenance:
                state.ha.displaced.setdefault(guest.vmid, guest.node)
            _move(state, guest, target)
        else:
            start(state, guest)


def start(state: State, guest: Guest) -> None:
    """Start a resource unless it runs. If that fails, it is in the `error` state."""

    def work(task: Task) -> Steps:
        try:
            yield from power.starting(state, guest, task)
        except ApiError:
            state.ha.failed.add(guest.vmid)
            raise

    if not guest.running:
        state.tasks.start(guest.node, guest.task_type("start"), guest.vmid, "root@pam", work)


def check_request(state: State, guest: Guest, target: str) -> None:
    """Refuse as `ha-manager migrate` does. Node affinity is not looked at."""
    if guest.vmid in state.ha.failed:
        raise ApiError(f"service '{guest.sid}' in error state, must be disabled and fixed first")
    if rivals := rivals_on(state, guest, target):
        raise ApiError(
            f"cannot migrate resource '{guest.sid}' to node '{target}':"
            f" resource '{rivals[0].sid}' is there, in negative affinity"
        )


def carry_out(state: State, guest: Guest, target: str) -> None:
    """Make a requested move, or drop the request in silence."""
    if target in _available(state) and not rivals_on(state, guest, target):
        state.ha.displaced.pop(guest.vmid, None)
        _move(state, guest, target)


def send_away(state: State, guest: Guest) -> None:
    """Move a resource off a node that is shutting down. It comes back afterwards."""
    if not _is_busy(state, guest) and (target := _refuge(state, guest)):
        state.ha.displaced.setdefault(guest.vmid, guest.node)
        _move(state, guest, target)


def recover_from(state: State, node: str) -> None:
    """Give the started resources of a fenced node to others, which then start them."""
    for guest in _managed(state):
        is_due = guest.node == node and state.ha.resources[guest.vmid]["state"] == "started"
        if is_due and (target := _refuge(state, guest)):
            guest.node = target


def _refuge(state: State, guest: Guest) -> str | None:
    ranks, _ = _ranks(state, guest)
    others = (n for n in _available(state) if n in ranks and not rivals_on(state, guest, n))
    return min(others, key=lambda node: (-ranks[node], node), default=None)


def companions(state: State, guest: Guest) -> list[Guest]:
    """List a guest and all that positive affinity ties to it, however indirectly."""
    found = [guest]
    for member in found:
        found += [other for other in _partners(state, member, "positive") if other not in found]
    return found


def rivals_on(state: State, guest: Guest, node: str) -> list[Guest]:
    """List the resources on a node, or on their way there, that keep a guest off it."""
    return [
        rival
        for member in companions(state, guest)
        for rival in _partners(state, member, "negative")
        if node in (rival.node, rival.bound_for)
    ]


def _move(state: State, guest: Guest, target: str) -> None:
    """Migrate a guest and its companions. Storage ids stay, and replication is not asked."""
    for member in companions(state, guest):
        if member.node != target and not member.bound_for and member.vmid not in state.ha.failed:
            start_migration(state, member, Move(target, local_disks=True, restart=True), "root@pam")


def _better_node(state: State, guest: Guest) -> str | None:
    ranks, fails_back = _ranks(state, guest)
    ranks = {node: ranks[node] for node in _available(state) if node in ranks}
    top = max(ranks.values(), default=0)
    best = [node for node in ranks if ranks[node] == top and not rivals_on(state, guest, node)]
    home = state.ha.displaced.get(guest.vmid)
    if home in ranks:
        del state.ha.displaced[guest.vmid]
        if fails_back and home in best and home != guest.node:
            return home
    if guest.node in ranks and (ranks[guest.node] == top or not fails_back):
        return None
    load = Counter(other.bound_for or other.node for other in _managed(state))
    return min(best, key=lambda node: (load[node], node), default=None)


def _ranks(state: State, guest: Guest) -> tuple[dict[str, int], bool]:
    """Give the priority of each node that a guest may be on, and whether it fails back."""
    options = state.ha.resources[guest.vmid]
    group = state.ha.groups.get(options.get("group", ""), {})
    fails_back = bool(options.get("failback", 1)) and not group.get("nofailback")
    rules = (r for g in companions(state, guest) for r in _rules(state, g, "node-affinity"))
    rule = next(rules, group)
    if not rule:
        return dict.fromkeys(state.nodes, 0), fails_back
    entries = (entry.partition(":") for entry in rule["nodes"].split(","))
    listed = {node: int(priority or 0) for node, _, priority in entries}
    if rule.get("affinity") == "negative":
        listed = {node: 0 for node in state.nodes if node not in listed}
    strict = rule.get("strict") or rule.get("restricted")
    return ({} if strict else dict.fromkeys(state.nodes, -1)) | listed, fails_back


def _rules(state: State, guest: Guest, type: str) -> Iterator[Json]:
    for rule in state.ha.rules.values() if state.version >= 9 else ():
        applied = rule["type"] == type and not rule.get("disable") and not rule.get("errors")
        if applied and guest.sid in rule["resources"].split(","):
            yield rule


def _partners(state: State, guest: Guest, affinity: str) -> list[Guest]:
    rules = (r for r in _rules(state, guest, "resource-affinity") if r["affinity"] == affinity)
    sids = {sid for rule in rules for sid in rule["resources"].split(",")} - {guest.sid}
    return [other for other in _managed(state) if other.sid in sids] if sids else []


def _managed(state: State) -> list[Guest]:
    vmids = filter(state.ha.manages, state.ha.resources)
    return [state.guests[vmid] for vmid in vmids if vmid in state.guests]


def _available(state: State) -> list[str]:
    rebooting = {each.node for each in state.reboots if not each.over}
    nodes = (node for node in state.nodes.values() if node.name not in rebooting)
    return [node.name for node in nodes if node.online and not node.maintenance]


def _is_busy(state: State, guest: Guest) -> bool:
    working = any(task.id == str(guest.vmid) for task in state.tasks.running)
    return working or "lock" in guest.config or not state.nodes[guest.node].online
