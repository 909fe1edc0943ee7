"""Steps that start, halt and destroy a claim's guest."""

import math
from collections.abc import Callable

from placement.jobs import consent
from placement.jobs.engine import JobFailed, Run
from placement.proxmox import Upid

Check = Callable[[Run], None]
"""Called once a destructive call is known to be needed. It may raise, or cancel the job."""


def start(run: Run) -> Upid | None:
    guest = consent.own_guest(run)
    if guest is None:
        raise JobFailed("The guest was deleted before it could be started.")
    if run.actions.status(guest.ref).running:
        return None
    run.await_earlier_write()
    return run.send(lambda: run.actions.start(guest.ref))


def halt(run: Run, setting: str, *, gently: bool, check: Check | None = None) -> Upid | None:
    """Shut the guest down, or stop it.

    A gentle halt pulls the plug too, once the grace is over.
    """
    guest = consent.own_guest(run)
    if guest is None:
        # As an undo, this may come right after a create that went unanswered.
        run.await_earlier_write()
    if guest is None or not run.actions.status(guest.ref).running:
        return None
    run.await_earlier_write()
    if check:
        check(run)
    run.remember(was_running=True)
    ref, grace = guest.ref, math.ceil(run.cluster.shutdown_grace)

    def act() -> Upid:
        return run.actions.shutdown(ref, grace, then_stop=True) if gently else run.actions.stop(ref)

    return consent.destructive_call(run, ref, setting, act)


def destroy(run: Run, setting: str, check: Check | None = None) -> Upid | None:
    guest = consent.own_guest(run)
    if guest is None:
        return None
    run.await_earlier_write()
    if check:
        check(run)
    # Purged, or HA and backup jobs would take the VMID's next guest for this one.
    return consent.destructive_call(
        run, guest.ref, setting, lambda: run.actions.destroy(guest.ref, purge=True)
    )
