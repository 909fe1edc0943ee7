"""The guests that sync has seen, and their links to plain consumers."""

from typing import Any

from marshmallow import Schema, fields

from placement.api.native.scope import Time, path_vmid, place_filter
from placement.api.routing import Call, Reply, about, native
from placement.claims import linking
from placement.config.selector import Selector
from placement.errors import Invalid
from placement.forms import Choice, Count, Flag, Form, Text
from placement.model import usage
from placement.model.guest import Guest
from placement.store import guest_rows
from placement.tokens import Role

PAGE = 1000
_LINK = "/guests/<cluster>/<vmid>/consumer"
_LINK_ERRORS = {
    403: "The consumer or the link is another project's.",
    404: "Sync knows no such guest.",
    409: "The guest or the consumer is taken or moving, or they do not match "
    "(`placement.cannot_link`).",
}


def _fact(description: str, field: fields.Field[Any], name: str) -> fields.Field[Any]:
    field.attribute, field.allow_none, field.dump_default = f"facts.{name}", True, None
    return about(description, field)


class GuestView(Schema):
    cluster = fields.String()
    vmid = fields.Integer()
    type = about("`qemu` or `lxc`.", fields.String(attribute="kind"))
    name = fields.String(allow_none=True)
    node = fields.String()
    template = fields.Boolean()
    consumer_uuid = about("Its claim's, its linked consumer's, or sync's own.", fields.String())
    resources = about("What it takes, by class.", fields.Dict(fields.String(), fields.Integer()))
    running = _fact("Null if Proxmox has never said.", fields.Boolean(), "running")
    tags = fields.List(fields.String(), attribute="facts.tags")
    proxmox_pool = _fact("Null if it is in none.", fields.String(), "pool")
    lock = _fact("Proxmox's lock, such as `backup`.", fields.String(), "lock")
    migrating_to = _fact("While Proxmox migrates it.", fields.String(), "migrating_to")
    blockers = _fact("Why it cannot migrate.", fields.List(fields.String()), "blockers")
    missing_since = about("It is still counted, until its grace ends.", Time(allow_none=True))


class GuestPage(Schema):
    guests = fields.List(fields.Nested(GuestView))
    next = about("Send it as `after` for the next page.", fields.String(allow_none=True))


class GuestFilter(Schema):
    cluster = Text()
    node = Text()
    vmid = Count()
    name = Text()
    type = Choice(["qemu", "lxc"])
    template = Flag()
    tag = about("Has this tag, or one of these with commas between.", Text())
    proxmox_pool = about("Is in this pool, or one of these.", Text())
    consumer_uuid = Text()
    limit = about(f"Guests on a page: {PAGE} unless less.", Count(1))
    after = about("The `next` of the page before.", Text())


class Link(Form):
    consumer_uuid = about("A consumer made with `PUT /allocations`.", fields.UUID(required=True))


@native("GET", "/guests", Role.READER, query=GuestFilter, reply=GuestPage, heavy=True)
def list_guests(call: Call) -> Reply:
    """List the guests and templates that sync has seen, by cluster and VMID."""
    equal = {"kind" if key == "type" else key: value for key, value in call.query.items()}
    if "consumer_uuid" in equal:
        equal["consumer_uuid"] = equal["consumer_uuid"].lower()
    equal |= place_filter(call, guest_rows.GUESTS)
    tags, pools = (_split(equal.pop(key, None)) for key in ("tag", "proxmox_pool"))
    selector = Selector(tag=tags, proxmox_pool=pools) if tags or pools else None
    limit, after = min(equal.pop("limit", PAGE), PAGE), equal.pop("after", "/0")
    cluster, _, vmid = after.rpartition("/")
    if not (vmid.isascii() and vmid.isdigit() and len(vmid) <= 9):
        raise Invalid("after must be the `next` of the page before, such as lab/100.")
    with call.ledger.database.read() as connection:
        found = guest_rows.page(connection, limit + 1, (cluster, int(vmid)), selector, **equal)
    last = found[limit - 1].label if len(found) > limit else None
    return Reply({"guests": [_view(guest) for guest in found[:limit]], "next": last})


@native("PUT", _LINK, Role.CLAIMER, body=Link, reply=GuestView, errors=_LINK_ERRORS)
def link_guest(call: Call, cluster: str, vmid: str) -> Reply:
    """Say that a plain consumer stands for this guest, so that it is counted once.

    Unless the caller is an admin, the guest must have appeared after the consumer was written, and
    the consumer must hold all of its memory, on its node.
    """
    caller, uuid = call.caller, str(call.body["consumer_uuid"])
    with call.ledger.write() as tx:
        guest = guest_rows.require(tx.connection, cluster, path_vmid(vmid))
        guest = linking.link(tx, guest, uuid, caller.name, caller.only_project)
    return Reply(_view(guest))


@native("DELETE", _LINK, Role.CLAIMER, statuses=(204,), errors=_LINK_ERRORS)
def unlink_guest(call: Call, cluster: str, vmid: str) -> Reply:
    """Charge the guest to sync again; 204 also if it has no link. The consumer stays as it is."""
    with call.ledger.write() as tx:
        guest = guest_rows.require(tx.connection, cluster, path_vmid(vmid))
        linking.unlink(tx, guest, call.caller.name, call.caller.only_project)
    return Reply()


def _split(text: str | None) -> tuple[str, ...]:
    return tuple(map(str.strip, text.split(","))) if text else ()


def _view(guest: Guest) -> dict[str, Any]:
    return {**vars(guest), "resources": usage.by_class(guest.charge or {})}
