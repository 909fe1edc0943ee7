"""Nodes, pools and storages, with how full they are."""

from marshmallow import Schema, fields

from placement.api.routing import Call, Reply, about, native
from placement.forms import Text
from placement.store import overview
from placement.tokens import Role


class UsageView(Schema):
    capacity = about("After reserves and the allocation ratio.", fields.Integer())
    used = about("By guests and holds together.", fields.Integer())
    pending = about("The part of `used` that is held for no guest yet.", fields.Integer())
    free = about("What a claim can get: of a disk, no more than is really free.", fields.Integer())
    excess = about("What is used beyond capacity.", fields.Integer())
    reserved = about("What is kept back, as for the host itself.", fields.Integer())


def _usages(description: str) -> fields.Dict:
    return about(description, fields.Dict(fields.String(), fields.Nested(UsageView)))


def _text(description: str) -> fields.String:
    return about(description, fields.String(allow_none=True))


class NodeView(Schema):
    name = about("Its provider's: `cluster/node`.", fields.String())
    node = about("Proxmox's name for it, as in a claim's `placement`.", fields.String())
    cluster = _text("Null where sync does not manage it.")
    uuid = fields.String()
    pools = fields.List(fields.String())
    state = about("`enabled`, or `disabled` if it takes no claims.", fields.String())
    disabled_because = _text("Such as `offline`, `in maintenance` or `cordoned`.")
    cordoned = fields.Boolean()
    set_aside = about("Whether it is kept for reservations.", fields.Boolean())
    labels = about("From the config.", fields.Dict(fields.String(), fields.String()))
    guests = about("How many sync has seen on it, templates aside.", fields.Integer())
    resources = _usages("By class. `DISK_GB` is the sum of its local storages, each space once.")


class PoolView(Schema):
    name = fields.String()
    nodes = about("How many it has, disabled ones included.", fields.Integer())
    guests = fields.Integer()
    resources = _usages("By class, summed over its nodes.")


class StorageView(Schema):
    name = about("Its provider's.", fields.String())
    storage = _text("Proxmox's id.")
    cluster = _text("Null where sync does not manage it.")
    node = _text("Null if it belongs to no one node.")
    uuid = fields.String()
    shared = fields.Boolean()
    same_space_as = about("The storages that draw on its space too.", fields.List(fields.String()))
    resources = _usages("Only `DISK_GB`.")


class Nodes(Schema):
    nodes = fields.List(fields.Nested(NodeView))
    pools = fields.List(fields.Nested(PoolView))
    storages = fields.List(fields.Nested(StorageView))


class NodeFilter(Schema):
    cluster = Text()
    pool = about("By its own name, such as `gold`.", Text())


@native("GET", "/nodes", Role.READER, query=NodeFilter, reply=Nodes)
def list_nodes(call: Call) -> Reply:
    """List nodes, pools and storages by name, with their capacity and use.

    A filter also narrows pools and storages to those of the nodes that pass it.
    """
    with call.ledger.read() as reading:
        found = overview.read(reading, call.settings, **call.query)
    return Reply(found)
