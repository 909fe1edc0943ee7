"""Reading guests, live from their node."""

from copy import deepcopy

from ..errors import ApiError
from ..measures import machine_of, measure_guest
from ..model import Guest
from ..parameters import flag, text
from ..routing import Call, route
from ..volumes import Json


@route("GET", "/nodes/{node}/qemu", {"full": flag})
@route("GET", "/nodes/{node}/lxc")
def guests(call: Call) -> list[Json]:
    return [
        _status(call, guest)
        for guest in call.state.guests_on(call.node.name)
        if guest.type == call.type
        and call.state.access.allows_guest(guest.vmid, guest.pool, "VM.Audit")
    ]


@route("GET", "/nodes/{node}/{type}/{vmid}/status/current")
def status(call: Call) -> Json:
    guest = call.guest("VM.Audit")
    row = _status(call, guest) | {"ha": {"managed": int(call.state.ha.manages(guest.vmid))}}
    if guest.is_vm and guest.running:
        row["running-machine"] = machine_of(guest, call.state.version)
    return row | {"qmpstatus": row["status"]} if guest.is_vm else row


@route("GET", "/nodes/{node}/{type}/{vmid}/config", {"current": flag, "snapshot": text})
def config(call: Call) -> Json:
    guest = call.guest("VM.Audit")
    keys = guest.config if call.params.get("current") else guest.config_with_pending()
    if name := call.params.get("snapshot"):
        if name not in guest.snapshots:
            raise ApiError(f"snapshot '{name}' does not exist")
        keys = guest.snapshots[name]
    return deepcopy(keys) | {"digest": guest.digest}


@route("GET", "/nodes/{node}/{type}/{vmid}/snapshot")
def snapshots(call: Call) -> list[Json]:
    guest = call.guest("VM.Audit")
    rows = [
        {"name": name, "description": ""}
        | {key: keys[key] for key in ("description", "snaptime", "parent") if key in keys}
        | ({"vmstate": int("vmstate" in keys)} if guest.is_vm else {})
        for name, keys in guest.snapshots.items()
    ]
    current = {"name": "current", "description": "You are here!", "digest": guest.digest}
    parent = {"parent": guest.config["parent"]} if "parent" in guest.config else {}
    return [*rows, current | parent | {"running": int(guest.running)}]


@route("GET", "/nodes/{node}/{type}/{vmid}/pending")
def pending(call: Call) -> list[Json]:
    guest = call.guest("VM.Audit")
    rows = {key: {"key": key, "value": deepcopy(value)} for key, value in guest.config.items()}
    for key, value in guest.pending.items():
        change = {"delete": 1} if value is None else {"pending": value}
        rows.setdefault(key, {"key": key}).update(change)
    return [*rows.values(), {"key": "digest", "value": guest.digest}]


def _status(call: Call, guest: Guest) -> Json:
    row = measure_guest(guest, call.node, call.state.version, call.state.clock())
    row |= {"vmid": guest.vmid, "cpus": row.pop("maxcpu")}
    row |= {key: guest.config[key] for key in ("lock", "tags") if key in guest.config}
    if not guest.template:
        del row["template"]
    if guest.is_vm and not guest.running:
        del row["diskread"], row["diskwrite"]
    if not guest.is_vm:
        row["type"] = "lxc"
        row.pop("memhost", None)
    return row
