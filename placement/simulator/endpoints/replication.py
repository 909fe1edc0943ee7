"""Replication jobs, and how far each has come."""

from collections.abc import Iterator

from ..model import Guest
from ..parameters import vmid
from ..routing import Call, route
from ..volumes import Json


@route("GET", "/cluster/replication")
def jobs(call: Call) -> list[Json]:
    return [{k: v for k, v in job.items() if k != "last_sync"} for _, job in _visible(call)]


@route("GET", "/nodes/{node}/replication", {"guest": vmid})
def status(call: Call) -> list[Json]:
    return [
        job | {"fail_count": 0}
        for guest, job in _visible(call)
        if guest in call.state.guests_on(call.node.name)
        and call.params.get("guest") in (None, guest.vmid)
    ]


def _visible(call: Call) -> Iterator[tuple[Guest, Json]]:
    state = call.state
    for guest in (*state.guests.values(), *state.orphans):
        if guest.replication and state.access.allows_guest(guest.vmid, guest.pool, "VM.Audit"):
            for number, (target, job) in enumerate(guest.replication.items()):
                row = {"id": f"{guest.vmid}-{number}", "guest": guest.vmid, "jobnum": number}
                yield guest, row | {"type": "local", "source": guest.node, "target": target, **job}
