"""The cluster's own Ceph, which exists once a node has OSDs or a storage names no monitors."""

from itertools import count

from ..errors import ApiError, Forbidden
from ..model import Node, Storage
from ..routing import Call, route
from ..volumes import Json


@route("GET", "/cluster/ceph/status")
def status(call: Call) -> Json:
    state = call.state
    _own_pools(call, state.nodes[call.answering_node])
    down = sum(node.osds for node in state.nodes.values() if not node.online)
    warnings = ({"OSD_DOWN": f"{down} osds down"} if down else {}) | state.ceph_checks
    checks = {
        name: {"severity": "HEALTH_WARN", "summary": {"message": message}, "muted": False}
        for name, message in warnings.items()
    }
    return {"health": {"status": "HEALTH_WARN" if checks else "HEALTH_OK", "checks": checks}}


@route("GET", "/nodes/{node}/ceph/osd")
def osds(call: Call) -> Json:
    _own_pools(call, call.node)
    ids = count()
    hosts = [
        {
            "id": -3 - number,
            "name": node.name,
            "type": "host",
            "children": [
                {"id": str(id), "name": f"osd.{id}", "type": "osd", "host": node.name, "leaf": 1}
                for _, id in zip(range(node.osds), ids, strict=False)
            ],
        }
        for number, node in enumerate(call.state.nodes.values())
        if node.osds
    ]
    default = {"id": -1, "name": "default", "type": "root", "children": hosts}
    return {"flags": "sortbitwise", "root": {"leaf": 0, "children": [default]}}


@route("GET", "/nodes/{node}/ceph/pool")
def pools(call: Call) -> list[Json]:
    own = _own_pools(call, call.node)
    rules = {storage.name: number for number, storage in enumerate(own)}
    return [
        {
            "pool": number + 1,
            "pool_name": storage.definition["pool"],
            "type": "replicated",
            "size": storage.copies,
            "min_size": 2,
            "pg_num": 128,
            "crush_rule": rules[storage.on or storage.name],
            "crush_rule_name": f"{storage.on or storage.name}_rule",
            "bytes_used": 0,
            "percent_used": 0,
        }
        for number, storage in enumerate(own)
    ]


def _own_pools(call: Call, asked: Node) -> list[Storage]:
    state = call.state
    if not state.access.allows("/", "Sys.Audit", "Datastore.Audit"):
        raise Forbidden("/, Sys.Audit|Datastore.Audit")
    own = [s for s in state.storages.values() if s.type == "rbd" and "monhost" not in s.options]
    if not (asked.has_ceph and (own or any(node.osds for node in state.nodes.values()))):
        raise ApiError("binary not installed: /usr/bin/ceph-mon")
    return own
