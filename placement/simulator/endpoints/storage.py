"""Storage definitions, their live state on a node, and their content."""

from collections.abc import Iterator

from ..errors import Forbidden
from ..model import Storage, Volume
from ..parameters import each, flag, text, vmid
from ..routing import Call, route
from ..space import Written, volumes_of
from ..volumes import MIB, Json

_ANY_OF = ("Datastore.Audit", "Datastore.AllocateSpace")


@route("GET", "/storage", {"type": text})
def definitions(call: Call) -> list[Json]:
    rows = []
    for storage in _visible(call):
        row: Json = {"storage": storage.name, "type": storage.type, "content": storage.content}
        row |= storage.definition
        flags = {"shared": storage.shared, "disable": storage.disabled}
        row |= {name: 1 for name, on in flags.items() if on}
        if storage.nodes is not None:
            row["nodes"] = ",".join(sorted(storage.nodes))
        rows.append(row)
    return [row for row in rows if call.params.get("type") in (None, row["type"])]


@route("GET", "/nodes/{node}/storage", each(text, "content storage") | {"enabled": flag})
def storages(call: Call) -> list[Json]:
    content, written = call.params.get("content"), call.state.written()
    return [
        {"storage": storage.name, **_status(call, storage, written)}
        for storage in _visible(call)
        if call.params.get("storage") in (None, storage.name)
        and (not content or any(map(storage.holds, content.split(","))))
        and (not (content or call.params.get("enabled")) or storage.enabled_on(call.node.name))
    ]


@route("GET", "/nodes/{node}/storage/{storage}/status")
def status(call: Call) -> Json:
    return _status(call, _named(call), call.state.written())


@route("GET", "/nodes/{node}/storage/{storage}/content", {"content": text, "vmid": vmid})
def content(call: Call) -> list[Json]:
    return [
        row
        for row in _volumes(call, _named(call))
        if all(row.get(key) == wanted for key, wanted in call.params.items())
    ]


def _visible(call: Call) -> list[Storage]:
    storages = call.state.storages.values()
    return [s for s in storages if call.state.access.allows(f"/storage/{s.name}", *_ANY_OF)]


def _named(call: Call) -> Storage:
    name = call.path["storage"]
    if not call.state.access.allows(f"/storage/{name}", *_ANY_OF):
        raise Forbidden(f"/storage/{name}, {'|'.join(_ANY_OF)}")
    return call.state.storage_at(call.node.name, name)


def _status(call: Call, storage: Storage, written: Written) -> Json:
    node = call.node.name
    active = storage.active_on(node)
    total, used = call.state.storage_space(storage, node, written) if active else (0, 0)
    return {
        "type": storage.type,
        "content": storage.content,
        "shared": int(storage.shared),
        "enabled": int(storage.enabled_on(node)),
        "active": int(active),
        "total": total,
        "used": used,
        "avail": total - used,
        **({"used_fraction": used / total} if total else {}),
    }


def _volumes(call: Call, storage: Storage) -> Iterator[Json]:
    for volid in storage.files_on(call.node.name):
        kind = volid.partition(":")[2].partition("/")[0]
        if kind == "snippets" and not (storage.holds(kind) and _administers(call, storage.name)):
            continue
        format = {"iso": "iso", "snippets": "snippet"}.get(kind, "tzst")
        yield {"volid": volid, "content": kind, "format": format, "size": 120 * MIB}
    state, here = call.state, None if storage.shared else call.node.name
    near = (g for g in state.guests.values() if here in (None, g.node) or here in g.replication)
    volumes = (*storage.leftovers, *(v for g in near for v in volumes_of(g, state.storages)))
    listed = {v.volid: v for v in volumes if (v.storage, v.node) == (storage.name, here)}
    for volume in listed.values():
        if _may_see(call, volume):
            row = {"volid": volume.volid, "content": volume.content, "format": "raw"}
            yield row | {"vmid": volume.vmid, "size": volume.size}


def _administers(call: Call, storage: str) -> bool:
    return call.state.access.allows(f"/storage/{storage}", "Datastore.Allocate")


def _may_see(call: Call, volume: Volume) -> bool:
    """Say if the caller is shown a guest's volume, as no read-only privilege allows."""
    owner = call.state.guests.get(volume.vmid)
    return _administers(call, volume.storage) or call.state.access.allows_guest(
        volume.vmid, owner.pool if owner else None, "VM.Config.Disk"
    )
