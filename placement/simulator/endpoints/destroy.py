"""Destroying a guest."""

from functools import partial

from ..errors import ApiError
from ..model import Guest
from ..parameters import each, flag
from ..routing import Call, route
from ..state import State
from ..tasks import MAIN, Steps, Task
from .status import refuse_root_options

_OPTIONS = each(flag, "purge destroy-unreferenced-disks")


@route("DELETE", "/nodes/{node}/qemu/{vmid}", _OPTIONS | {"skiplock": flag})
@route("DELETE", "/nodes/{node}/lxc/{vmid}", _OPTIONS | {"force": flag})
def destroy(call: Call) -> str:
    guest = call.guest("VM.Allocate")
    refuse_root_options(call, "skiplock")
    label = f"{guest.noun} {guest.vmid}"
    if guest.config.get("protection"):
        raise ApiError(f"can't remove {label} - protection mode enabled")
    if guest.vmid in call.state.ha.resources and not call.params.get("purge"):
        raise ApiError(f"unable to remove {label} - used in HA resources and purge is not set")
    if guest.replication and not call.params.get("purge"):
        raise ApiError(f"There is a replication job '{guest.vmid}-0' for guest '{guest.vmid}'")
    if not guest.is_vm:
        guest.check_unlocked()
    if guest.running and not call.params.get("force"):
        raise ApiError(
            f"{label} is running - destroy failed"
            if guest.is_vm
            else f"unable to destroy {label} - container is running"
        )
    return call.start_task(guest.task_type("destroy"), guest, partial(_destroy, call.state, guest))


def _destroy(state: State, guest: Guest, task: Task) -> Steps:
    guest.check_unlocked()
    guest.running = False
    yield MAIN
    state.check_quorum()
    state.discard(guest)
