"""The rules that are broken now."""

from typing import Any

from marshmallow import Schema, fields

from placement.api.native.plan_views import ViolationView
from placement.api.routing import Call, Reply, about, native
from placement.errors import listing
from placement.planning.violations import Violation
from placement.store.violations import load_violations
from placement.tokens import Role


class FullViolationView(ViolationView):
    kind = about(
        "`rule`, `group` or `ha_rule`; or the part of a claim's request, such as `required`.",
        fields.String(),
    )
    project = about("Whose group or claim it is.", fields.String(allow_none=True))
    clusters = fields.List(fields.String())


class Violations(Schema):
    violations = fields.List(fields.Nested(FullViolationView))


@native("GET", "/violations", Role.READER, reply=Violations, heavy=True)
def list_violations(call: Call) -> Reply:
    """List each hard rule, hard group and claim's constraint that is broken, as sync last saw.

    A guest that is moving counts on its source until the move is confirmed.
    Only its own project and admins see what a group or a claim is called.
    """
    with call.ledger.read() as reading:
        found = load_violations(reading, call.settings, with_unsynced=True)
    return Reply({"violations": [shown(each, call.caller.only_project) for each in found]})


def shown(violation: Violation, only_project: str | None) -> dict[str, Any]:
    project, vmids = violation.project, violation.vmids
    told = {**vars(violation), "vmids": vmids, "clusters": sorted(violation.clusters)}
    if project is None or only_project in (None, project):
        return told
    rule = f"a {'group' if violation.kind == 'group' else 'claim'} of {project}"
    return told | {"rule": rule, "message": f"It is broken by these VMIDs: {listing(vmids)}."}
