"""Start, stop and shut down."""

from collections.abc import Callable

from .. import ha_manager, power
from ..errors import ApiError, BadParameters
from ..model import Guest
from ..parameters import count, each, flag
from ..routing import Call, route
from ..tasks import MAIN, Steps, Task


def refuse_root_options(call: Call, *names: str) -> None:
    for name in names:
        if call.params.get(name):
            raise BadParameters(**{name: "Only root may use this option."})


def ask_ha_manager(
    call: Call,
    guest: Guest,
    action: str,
    request: Callable[[], object],
    check: Callable[[], None] = lambda: None,
) -> str:
    """Queue a request, by a task that ends `OK` before anything has happened."""

    def if_still_there() -> None:
        if call.state.guests.get(guest.vmid) is guest:
            request()

    def queue(task: Task) -> Steps:
        task.log.append(f"Requesting HA {action} for {guest.noun} {guest.vmid}")
        check()
        yield MAIN
        if wanted := {"start": "started", "stop": "stopped"}.get(action):
            call.state.ha.request_state(guest.vmid, wanted)
        call.state.tasks.ask_ha_manager(if_still_there)

    return call.start_task(f"ha{action}", guest, queue)


@route("POST", "/nodes/{node}/qemu/{vmid}/status/start", {"skiplock": flag, "timeout": count})
@route("POST", "/nodes/{node}/lxc/{vmid}/status/start", each(flag, "skiplock debug"))
def start(call: Call) -> str:
    state, guest = call.state, call.guest("VM.PowerMgmt")
    refuse_root_options(call, "skiplock")
    state.check_quorum()
    if guest.running and not guest.is_vm:
        raise ApiError(f"CT {guest.vmid} already running")
    if state.ha.manages(guest.vmid):
        return ask_ha_manager(call, guest, "start", lambda: ha_manager.start(state, guest))
    return power.start(state, guest, call.user).upid


@route(
    "POST",
    "/nodes/{node}/qemu/{vmid}/status/stop",
    each(flag, "skiplock keepActive overrule-shutdown") | {"timeout": count},
)
@route("POST", "/nodes/{node}/lxc/{vmid}/status/stop", each(flag, "skiplock overrule-shutdown"))
def stop(call: Call) -> str:
    return _power_off(call, "stop", force=True)


@route(
    "POST",
    "/nodes/{node}/qemu/{vmid}/status/shutdown",
    each(flag, "skiplock keepActive forceStop") | {"timeout": count},
)
@route("POST", "/nodes/{node}/lxc/{vmid}/status/shutdown", {"forceStop": flag, "timeout": count})
def shutdown(call: Call) -> str:
    return _power_off(call, "shutdown", force=bool(call.params.get("forceStop")))


def _power_off(call: Call, action: str, force: bool) -> str:
    state, guest = call.state, call.guest("VM.PowerMgmt")
    refuse_root_options(call, "skiplock", "keepActive")
    if not guest.running and not guest.is_vm:
        raise ApiError(f"CT {guest.vmid} not running")
    if state.ha.manages(guest.vmid):
        return ask_ha_manager(call, guest, "stop", lambda: power.stop(state, guest, "root@pam"))
    return power.stop(state, guest, call.user, action, force).upid
