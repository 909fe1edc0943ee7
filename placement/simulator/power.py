"""The tasks that start and stop a guest."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from .errors import ApiError
from .model import Guest
from .starting import ProcessFailed, check_start
from .state import State
from .tasks import MAIN, Steps, Task


def start(state: State, guest: Guest, user: str, at_once: bool = False) -> Task:
    begin = state.tasks.run if at_once else state.tasks.start
    work = partial(starting, state, guest)
    return begin(guest.node, guest.task_type("start"), guest.vmid, user, work)


def stop(state: State, guest: Guest, user: str, action: str = "stop", force: bool = True) -> Task:
    work = partial(_stop, guest, force)
    return state.tasks.start(guest.node, guest.task_type(action), guest.vmid, user, work)


def check_startable(guest: Guest) -> None:
    if guest.template:
        raise ApiError("you can't start a vm if it's a template")
    guest.check_unlocked()


def starting(state: State, guest: Guest, task: Task) -> Steps:
    """Do the work of a start task."""
    check_startable(guest)
    if guest.running:
        raise ApiError(f"{guest.noun} {guest.vmid} already running")
    guest.set_running(False)
    with logging_cause(task):
        check_start(state, guest, state.nodes[guest.node])
        yield MAIN
        check_start(state, guest, state.nodes[guest.node])  # Another may have taken its device.
    state.boot(guest)


@contextmanager
def logging_cause(task: Task) -> Iterator[None]:
    try:
        yield
    except ProcessFailed as error:
        task.log.append(error.cause)
        raise


def _stop(guest: Guest, force: bool, task: Task) -> Steps:
    guest.check_unlocked()
    yield MAIN
    if guest.running and guest.ignores_shutdown and not force:
        raise ApiError(
            "VM quit/powerdown failed - got timeout" if guest.is_vm else "container did not stop"
        )
    guest.set_running(False)
