"""A node's reboot: it stays online a little, halts its guests, is away, and starts some again."""

from contextlib import suppress

from . import ha_manager
from .errors import ApiError
from .model import Guest, Node, Reboot
from .starting import check_start
from .state import State
from .volumes import properties

_ONLINE_SHARE = 0.1
"""Of `boot_seconds`: how long it still answers."""
_LONGEST_ONLINE = 6
_FENCE_SECONDS = 120


def begin(state: State, node: Node) -> None:
    if not any(each.node == node.name and not each.over for each in state.reboots):
        running = [guest.vmid for guest in state.guests_on(node.name) if guest.running]
        state.reboots.append(Reboot(node.name, state.clock(), running))


def catch_up(state: State) -> None:
    now = state.clock()
    for reboot in (each for each in state.reboots if not each.over):
        node = state.nodes[reboot.node]
        online = min(node.boot_seconds * _ONLINE_SHARE, _LONGEST_ONLINE)
        if reboot.down_at is None and now >= reboot.asked_at + online:
            if _policy(state) == "migrate" and _ha_guests(state, node):
                for guest in _ha_guests(state, node):  # One that cannot leave holds the reboot up.
                    ha_manager.send_away(state, guest)
                continue
            reboot.down_at = reboot.asked_at + online
            _go_down(state, node)
        if reboot.down_at is None:
            continue
        if (
            _policy(state) == "failover"
            and min(now - reboot.asked_at, node.boot_seconds) > _FENCE_SECONDS
        ):
            ha_manager.recover_from(state, node.name)
        if now >= reboot.asked_at + node.boot_seconds:
            reboot.over, node.booted_at = True, reboot.asked_at + node.boot_seconds
            _come_up(state, node)


def _go_down(state: State, node: Node) -> None:
    state.tasks.kill_on(node.name)
    for guest in state.guests_on(node.name):
        guest.set_running(False)
        guest.bound_for = None
    state.publish(node.name)
    node.online = False
    _count_votes(state)


def _come_up(state: State, node: Node) -> None:
    """Start the guests with `onboot`. The HA manager starts its own."""
    node.online = True
    _count_votes(state)
    for guest in state.guests_on(node.name) if state.quorate else ():
        is_ours = not (guest.template or state.ha.manages(guest.vmid))
        if is_ours and str(guest.config.get("onboot")) == "1":
            with suppress(ApiError):
                check_start(state, guest, node)
                state.boot(guest)


def _count_votes(state: State) -> None:
    nodes = state.nodes.values()
    cast = sum(n.votes for n in nodes if n.online) + (state.qdevice.get("State") == "Connected")
    total = sum(node.votes for node in nodes) + bool(state.qdevice)
    state.quorate = state.standalone or 2 * cast > total


def _ha_guests(state: State, node: Node) -> list[Guest]:
    return [g for g in state.guests_on(node.name) if g.running and state.ha.manages(g.vmid)]


def _policy(state: State) -> str:
    options = state.options.get("ha", {})
    options = properties(options) if isinstance(options, str) else options
    return str(options.get("shutdown_policy", "conditional"))
