"""A claim, as replies show it."""

from collections.abc import Mapping
from typing import Any

from marshmallow import Schema, fields, post_dump

from placement.api.explanations import ExplanationView
from placement.api.native.scope import Time
from placement.api.routing import about
from placement.model.claim import CELL_KEY, Claim, Part, State, disks_of, numa_option
from placement.model.move import Move, MoveState
from placement.operations.deadlines import Deadlines
from placement.scheduler.names import DISK_GB

MOVE_DEADLINE = "When it fails if its guest has not set out. Null where sync does not look."


def _text(description: str) -> fields.String:
    return about(description, fields.String(allow_none=True, dump_default=None))


def _number(description: str) -> fields.Integer:
    return about(description, fields.Integer(allow_none=True, dump_default=None))


class MoveView(Schema):
    state = about(f"One of {', '.join(f'`{state}`' for state in MoveState)}.", fields.String())
    source = fields.String()
    target = fields.String()
    target_provider_uuid = fields.String(attribute="target_uuid")
    migration_uuid = about("The consumer that holds the source meanwhile.", fields.String())
    message = _text("Why it failed.")
    begun_at = Time()
    hold_until = about(MOVE_DEADLINE, Time(allow_none=True, attribute="deadline"))
    command = _text("Only as it begins: what to run on its source, if that is your part.")
    job = about(
        "Only as it begins: the job that migrates it.",
        fields.Integer(allow_none=True, dump_default=None),
    )


class DiskView(Schema):
    size = about("In GiB.", fields.Integer())
    storage = _text("Proxmox's id.")


class Placement(Schema):
    cluster = _text("Null where sync does not manage the node.")
    node = _text("Proxmox's name for the node; the provider's where sync does not manage it.")
    provider_uuid = _text("The node's.")
    consumer_uuid = about("Shows at `/allocations/{consumer_uuid}`.", fields.String())
    storage = _text("Proxmox's id for the storage of `DISK_GB`.")
    disks = about("In the request's order.", fields.List(fields.Nested(DiskView)))
    vmid = _number("Null where sync does not manage the node.")
    ip = _text("Without the prefix length.")
    ip_cidr = _text("As in `192.0.2.10/24`.")
    gateway = _text("The IP pool's.")
    bridge = _text("The IP pool's, for the guest's first NIC.")
    vlan = _number("The IP pool's, as that NIC's `tag`.")
    numa_cell = _number("The host's NUMA cell.")
    numa0 = _text("The value for the VM's `numa0` option, beside `numa=1`.")
    template_vmid = _number("The copy of `template` to clone; null for an ostemplate.")
    template_node = _text("Where that template is, and so where to send the clone call.")
    marker = about(
        "Put it in the guest's description to let the service destroy that guest. Null if the "
        "guest was adopted.",
        fields.String(allow_none=True),
    )


class VictimView(Schema):
    project = fields.String()
    name = _text("Null if it is another project's, unless the caller is an admin.")
    node = fields.String()
    vmid = fields.Integer()


class Status(Schema):
    state = about(f"`moving`, or one of {', '.join(f'`{s}`' for s in State)}.", fields.String())
    code = _text("Why it has failed: `placement.build_failed`, or the code of its last refusal.")
    message = _text("What its owner should know, such as why it lapsed.")
    project = fields.String()
    created_at = Time()
    hold_until = about("When it lapses if no guest has appeared.", Time(allow_none=True))
    wait_until = about("While it is queued: when it gives up.", Time(allow_none=True))
    expires_at = about(
        "The earliest time at which it can be destroyed, preemption aside: for its `max_age`, for "
        "`expire_when_stopped` while its guest is stopped, or at the end of its reservation.",
        Time(allow_none=True),
    )
    expire_when_stopped = about(
        "Present if it expires once its guest has been stopped for so many seconds.", fields.Float()
    )
    kept_until = about("It does not expire before this.", Time(allow_none=True))
    kept_forever = about("Present while it is kept with no end.", fields.Boolean())
    victims = about(
        "Present when this request evicts, or on a dry run would.",
        fields.List(fields.Nested(VictimView)),
    )
    move = about("Its latest move.", fields.Nested(MoveView, allow_none=True))
    dry_run = about("Present on a dry run.", fields.Boolean())
    explanation = about("With `explain=true`, on a new claim.", fields.Nested(ExplanationView))


class ClaimView(Schema):
    """The request's fields exactly as sent, secrets omitted, and these."""

    name = fields.String()
    held = about("Whether it holds its resources now.", fields.Boolean())
    placement = fields.Nested(Placement)
    status = fields.Nested(Status)

    @post_dump(pass_original=True)
    def _echo(self, dumped: dict[str, Any], original: Any, **_: Any) -> dict[str, Any]:
        return {**original["request"], **dumped}


def view(
    claim: Claim, due: Mapping[str, Deadlines], move: Move | None = None, **more_status: Any
) -> dict[str, Any]:
    moving = move is not None and move.state == MoveState.MOVING
    status = {
        "state": MoveState.MOVING if moving else claim.state,
        "code": claim.failure_code,
        "message": " ".join(filter(None, (claim.conflict, claim.message, claim.violation))) or None,
        "project": claim.project,
        "created_at": claim.created_at,
        "hold_until": claim.deadline,
        "wait_until": due[claim.uuid].wait_until,
        "expires_at": due[claim.uuid].expires_at,
        "kept_until": claim.kept_until,
        "move": move,
    }
    if claim.stopped_limit:
        status["expire_when_stopped"] = claim.stopped_limit
    if claim.kept_forever:
        status |= {"kept_until": None, "kept_forever": True}
    return {
        "request": claim.request,
        "name": claim.name,
        "held": claim.held,
        "placement": _placement(claim),
        "status": status | {key: value for key, value in more_status.items() if value},
    }


def victim_view(victim: Claim, only_project: str | None) -> dict[str, Any]:
    """Describe a victim to the caller.

    Any token can read whose guest is where, but not what another project calls its claims.
    """
    name = victim.name if only_project in (None, victim.project) else None
    return {"project": victim.project, "name": name, "node": victim.node, "vmid": victim.vmid}


def _placement(claim: Claim) -> dict[str, Any]:
    disks = disks_of(claim.parts)
    main = claim.parts.get(DISK_GB) or next(iter(disks), None)
    return {
        "cluster": claim.cluster,
        "node": claim.node,
        "provider_uuid": claim.root_uuid,
        "consumer_uuid": claim.uuid,
        "storage": main and main["storage"],
        "disks": [{"size": d["resources"][DISK_GB], "storage": d["storage"]} for d in disks],
        "vmid": claim.vmid,
        "ip": claim.ip,
        "marker": claim.marker,
        **_numa(claim.parts.get(CELL_KEY)),
        **claim.details,
    }


def _numa(part: Part | None) -> Mapping[str, Any]:
    if part is None or part["cell"] is None:
        return {}
    return {"numa_cell": part["cell"], "numa0": numa_option(part)}
