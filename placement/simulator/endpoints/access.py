"""Signing in, the caller's privileges, and the access control list."""

from ..access import AGENT_AUDIT
from ..parameters import each, flag, text
from ..routing import Call, route
from ..volumes import Json

_STANDARD_PATHS = ("/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms")


@route(
    "POST",
    "/access/ticket",
    each(text, "username password realm otp") | {"new-format": flag},
    required=("username", "password"),
)
def sign_in(call: Call) -> Json:
    user = call.params["username"]
    if "@" not in user:
        user += "@" + call.params.get("realm", "pam")
    ticket, csrf = call.state.access.sign_in(user, call.params["password"])
    cluster = {} if call.state.standalone else {"clustername": call.state.name}
    return {"username": user, "ticket": ticket, "CSRFPreventionToken": csrf, **cluster}


@route("GET", "/access/permissions", each(text, "path userid"))
def permissions(call: Call) -> Json:
    """List what is held on `path`, or else on the paths of all entries and pools' members."""
    state = call.state
    pools = {f"/vms/{vmid}": guest.pool for vmid, guest in state.guests.items() if guest.pool}

    def held_on(path: str) -> Json:
        return {
            name: int(propagates)
            for name, propagates in state.access.privileges(path, pools.get(path)).items()
            if name != AGENT_AUDIT or state.version >= 9
        }

    if "path" in call.params:
        return {call.params["path"]: held_on(call.params["path"])}
    paths = (*_STANDARD_PATHS, *state.access.acl.by_path, *pools)
    return {path: held for path in paths if (held := held_on(path))}


@route("GET", "/access/acl")
def acl(call: Call) -> list[Json]:
    access = call.state.access
    if not access.allows("/access", "Sys.Audit"):
        return []
    return [
        {"path": path, "type": type, "ugid": name, "roleid": role, "propagate": int(propagates)}
        for path, (type, name), role, propagates in access.acl
    ]
