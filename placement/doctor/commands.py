"""The `pveum` commands that the doctor prints. Each can be run a second time."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from placement.proxmox import AclEntry, Endpoint, Permissions, Privilege

AUDITOR = "PVEAuditor"
_NO_ACCESS = "NoAccess"

_Holder = tuple[str, str]
"""`user` or `token`, and its id."""


def command(*words: str) -> str:
    return shlex.join(words)


def replacing_token(user: str, token: str) -> tuple[str, ...]:
    """Make a token anew, since Proxmox never shows a secret twice."""
    return (
        _or_else(command("pveum", "user", "add", user), "true"),
        _or_else(command("pveum", "user", "token", "remove", user, token), "true"),
        command("pveum", "user", "token", "add", user, token),
    )


def granting(
    roles: Mapping[str, Sequence[Privilege]], held: Permissions, endpoint: Endpoint
) -> tuple[str, ...]:
    """Get what the roles need: delete our NoAccess entries, and grant where that is not enough.

    An entry replaces the roles that its holder inherits or has through groups, so each grant is of
    all the roles. For the same reason a group's NoAccess is overridden, and stays for the others.
    """
    # A token can do only what both it and its user may.
    ours = [("user", endpoint.user_id)]
    if token := endpoint.token_parts:
        ours.append(("token", f"{token.user}!{token.name}"))
    entries: dict[str, list[AclEntry]] = defaultdict(list)
    for entry in held.acl:
        # We cannot see who is in a group, so any may be ours.
        if entry.type == "group" or (entry.type, entry.holder) in ours:
            entries[entry.path].append(entry)

    deletions, grants = [], []
    for path in sorted({at for needed in roles.values() for at in _gaps(held, needed)}):
        denied, needs_grant = _remedy(held, path, entries[path], ours)
        if denied:
            deletions.append(_acl("delete", path, [_NO_ACCESS], denied))
        if needs_grant:
            grants.append(_acl("modify", path, roles, ours))
    definitions = [_definition(role, roles[role]) for role in roles if grants and role != AUDITOR]
    return (*deletions, *definitions, *grants)


def _gaps(held: Permissions, needed: Iterable[Privilege]) -> Iterator[str]:
    """Return the paths that lack a privilege, and those above them that do not pass it down."""
    for need in needed:
        gaps = held.gaps(need)
        yield from gaps
        path = need.path
        while need.path in gaps and path != "/":
            path = _parent(held, path)
            if held.by_path[path].get(need.name):
                break
            yield path


def _remedy(
    held: Permissions, path: str, entries: Sequence[AclEntry], ours: Sequence[_Holder]
) -> tuple[Sequence[_Holder], bool]:
    """Decide whose NoAccess to delete on a path that lacks a privilege, and whether to grant there.

    A path that merely inherits the lack, from above or from a pool, needs neither.
    """
    here = held.by_path[path]
    above = held.by_path[_parent(held, path)]
    overridden = path == "/" or here != {name: True for name in above if above[name]}
    if not held.acl_is_whole:
        # Mend the top level blindly. The next run can then read the ACL.
        if not overridden or path.count("/") > 1:
            return (), False
        return (() if here else ours), True
    own = [entry for entry in entries if entry.type != "group"]
    denied = [(entry.type, entry.holder) for entry in own if entry.role == _NO_ACCESS]
    others_remain = len(entries) > len(denied)
    return denied, path == "/" or (others_remain and (overridden or bool(own)))


def _parent(held: Permissions, path: str) -> str:
    """Return the nearest path above whose privileges are known. The root is its own."""
    while path := path.rpartition("/")[0]:
        if path in held.by_path:
            return path
    return "/"


def _definition(role: str, needed: Iterable[Privilege]) -> str:
    names = ",".join(dict.fromkeys(each.name for each in needed))
    return _or_else(
        command("pveum", "role", "add", role, "--privs", names),
        command("pveum", "role", "modify", role, "--append", "1", "--privs", names),
    )


def _acl(verb: str, path: str, roles: Iterable[str], holders: Iterable[_Holder]) -> str:
    options = [word for type, name in holders for word in (f"--{type}s", name)]
    return command("pveum", "acl", verb, path, "--roles", ",".join(roles), *options)


def _or_else(attempt: str, fallback: str) -> str:
    return f"{attempt} 2>/dev/null || {fallback}"
