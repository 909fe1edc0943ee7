"""The tasks that start and stop a guest."""

from functools import partial

from .configs import NET_KEY
from .errors import ApiError
from .model import Guest
from .state import State
from .tasks import MAIN, Steps, Task
from .volumes import properties


def start(state: State, guest: Guest, user: str) -> Task:
    work = partial(_start, state, guest)
    return state.tasks.start(guest.node, guest.task_type("start"), guest.vmid, user, work)


def stop(state: State, guest: Guest, user: str, action: str = "stop", force: bool = True) -> Task:
    work = partial(_stop, guest, force)
    return state.tasks.start(guest.node, guest.task_type(action), guest.vmid, user, work)


def _start(state: State, guest: Guest, task: Task) -> Steps:
    if guest.template:
        raise ApiError("you can't start a vm if it's a template")
    guest.check_unlocked()
    if guest.running:
        raise ApiError(f"{guest.noun} {guest.vmid} already running")
    guest.set_running(False)
    node = state.nodes[guest.node]
    if guest.is_vm and guest.topology_cpus > node.cpus:
        raise ApiError(f"MAX {node.cpus} vcpus allowed per VM on this node")
    for key in filter(NET_KEY.fullmatch, guest.config):
        bridge = properties(guest.config[key]).get("bridge")
        if bridge not in (None, *node.bridges, *node.vnets):
            raise ApiError(f"bridge '{bridge}' does not exist")
    yield MAIN
    state.boot(guest)


def _stop(guest: Guest, force: bool, task: Task) -> Steps:
    guest.check_unlocked()
    yield MAIN
    if guest.running and guest.ignores_shutdown and not force:
        raise ApiError(
            "VM quit/powerdown failed - got timeout" if guest.is_vm else "container did not stop"
        )
    guest.set_running(False)
