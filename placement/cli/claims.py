"""`claim`, `claims`, `show`, `extend` and `release`."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from placement.cli import values
from placement.cli.exits import Exit, Failure, exit_for
from placement.cli.history import PAUSED, doing
from placement.cli.output import Report, Table, elsewhere, facts, none_of, progress, state_of
from placement.cli.remote import dry_run_option, project_option, remote
from placement.cli.request import SIZES, claim_options, request_from
from placement.scheduler import wording
from placement.units import format_duration

if TYPE_CHECKING:
    from placement.client import Claim, Client

_BUSY = {"queued": "queued", "creating": "being built", "destroying": "being destroyed"}
"""The states in which the service works on a claim, as its progress words them."""

follow_options = values.options(
    click.option("--detach", is_flag=True, help="Return at once, while the work goes on."),
    click.option("--timeout", type=values.SECONDS, help="Stop watching the work after this long."),
)


@click.command()
@click.argument("name")
@remote
@claim_options
@follow_options
@dry_run_option
@click.option("--explain", is_flag=True, help="Say why it went where it did.")
@project_option
def claim(client: "Client", name: str, detach: bool, timeout: float | None, **given: Any) -> Report:
    """Choose and hold a node, storage, VMID and IP.

    Repeating it is safe, and other sizes resize the claim in place.

    \b
      pve-placement claim web-1 --cpus 2 --memory 8G --disk 40G --pool gold
    """
    made = client.claim(name, **request_from(given))
    explanation = made.status.explanation  # Later reads do not have it.
    if made.status.state in _BUSY and not (detach or made.status.dry_run):
        followed = _follow(client, name, timeout)
        if followed is None:
            raise Failure(f"The claim {name} was deleted meanwhile.", Exit.NOT_FOUND)
        made = followed
    if not (made.held or made.status.state in _BUSY):
        why = made.status.message or f"The claim {name} is {made.status.state}."
        raise Failure(why, exit_for(made.status.code))
    return claim_report(made, explanation.summary if explanation else None)


@click.command()
@remote
@click.option("--state", metavar="STATE", help="As in held, bound, queued or lapsed.")
@click.option("--cluster", metavar="NAME")
@click.option("--node", metavar="NAME")
@click.option("--vmid", type=int, metavar="VMID")
@click.option("--group", metavar="NAME")
@click.option("--prefix", metavar="TEXT", help="Of the name.")
@click.option("--project", metavar="NAME", help="For an admin: whose claims; '*' for all.")
def claims(client: "Client", **filters: Any) -> Report:
    """List the claims."""
    found = client.claims(**filters)
    has_projects = len({each.status.project for each in found}) > 1
    has_clusters = len({each.placement.cluster for each in found} - {None}) > 1
    rows = [
        (
            each.name,
            each.status.project if has_projects else None,
            each.status.state,
            each.placement.cluster if has_clusters else None,
            each.placement.node,
            each.placement.vmid,
            each.placement.storage,
            each.placement.ip,
            _next_deadline(each),
        )
        for each in found
    ]
    headers = ("name", "project", "state", "cluster", "node", "vmid", "storage", "ip", "deadline")
    only, others = found.only_project, found.other_projects
    table = Table(headers, rows, none_of("claims", only, others))
    data, flat = [each.raw for each in found], list(map(_flat, found))
    return Report("claims", data, [table], flat, only_project=only, other_projects=others)


@click.command()
@click.argument("name")
@remote
@project_option
def show(client: "Client", name: str) -> Report:
    """Show one claim, and what it holds."""
    found = client.get_claim(name)
    # Not the request's sizes: a guest that is larger than its claim is charged in full.
    held: Counter[str] = Counter()
    for amounts in client.get_consumer(found.placement.consumer_uuid).allocations.values():
        held.update(amounts)
    classes = (*(each for each in SIZES if each in held), *sorted(held.keys() - SIZES))
    sizes = [wording.quantity(each, held[each]) for each in classes]
    return claim_report(found, holds=sizes or None)


@click.command()
@click.argument("name")
@remote
@click.option("--by", type=values.DURATION, help="Add this to its hold and its expiry.")
@click.option(
    "--keep",
    type=values.WAIT_DURATION,
    is_flag=False,
    flag_value="forever",
    help="Keep it from expiring, for at most this long.",
)
@click.option("--no-keep", is_flag=True, help="Let it expire again.")
@project_option
def extend(
    client: "Client", name: str, by: str | None, keep: str | bool | None, no_keep: bool
) -> Report:
    """Give a claim more time."""
    if not (by or keep or no_keep) or (keep and no_keep):
        raise click.UsageError("Give --by, as in --by 90m, or one of --keep and --no-keep.")
    return claim_report(client.extend_claim(name, by=by, keep=False if no_keep else keep))


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@remote
@click.option("--destroy", is_flag=True, help="Also destroy its guest, with its disks.")
@follow_options
@project_option
def release(
    client: "Client", names: tuple[str, ...], destroy: bool, detach: bool, timeout: float | None
) -> Report:
    """Give claims up. Their guests stay, unless --destroy.

    It also succeeds if there is no such claim, so that it is safe to repeat. Of several, one that
    is refused does not hold up the others.
    """
    from placement.client import Conflict, Forbidden, InvalidRequest

    told, pending, failures = {}, [], {}
    for name in dict.fromkeys(names):
        try:
            told[name] = _outcome(client, name, destroy=destroy)
            if client.release_claim(name, destroy=destroy):
                pending.append(name)
        except (Conflict, Forbidden, InvalidRequest) as error:
            if len(names) == 1:
                raise
            status = exit_for(error.code, error.status or 400)
            failures[name] = Failure(f"{name}: {error.detail}", status)
    for name in pending:
        if detach:
            told[name] = f"{name} is released once its guest is gone."
        elif stayed := _follow(client, name, timeout):
            failures[name] = Failure(
                f"The claim {name} stays. {stayed.status.message or ''}".strip()
            )
    failed = list(failures.values())
    if failed and len(names) == 1:
        raise failed[0]
    unfinished = {*failures, *(pending if detach else ())}
    data = [{"name": name, "released": name not in unfinished} for name in dict.fromkeys(names)]
    shown = [text for name, text in told.items() if name not in failures]
    if len(names) == 1:
        return Report("claim", data[0], shown)
    failure = Failure(" ".join(map(str, failed)), failed[0].status) if failed else None
    return Report("claims", data, shown, failure=failure)


def _outcome(client: "Client", name: str, *, destroy: bool) -> str:
    """Word a release that is about to be made."""
    from placement.client import NotFound

    try:
        has_guest = client.get_claim(name).status.state in ("bound", "moving") and not destroy
    except NotFound as error:
        # The DELETE is still sent: only its answer tells this from a wrong URL.
        return f"There is no claim {name}, so nothing was released.{elsewhere(error.raw)}"
    return f"Released {name}.{' Its guest still exists, and stays counted.' * has_guest}"


def claim_report(claim: "Claim", why: str | None = None, holds: list[str] | None = None) -> Report:
    place, status = claim.placement, claim.status
    move, dry_run, stopped = status.move, status.dry_run, status.expire_when_stopped
    victims = [f"{each.project}/{each.name or each.vmid}" for each in status.victims] or None
    moving = move and state_of(move.state, dry_run=dry_run and move.state == "moving")
    table = facts(
        name=claim.name,
        state=state_of(status.state, dry_run=dry_run),
        cluster=place.cluster,
        node=place.node,
        vmid=place.vmid,
        holds=holds,
        storage=place.storage,
        extra_disks=[f"{disk.storage}:{disk.size}G" for disk in place.disks] or None,
        ip=place.ip_cidr,
        gateway=place.gateway,
        bridge=place.bridge,
        vlan=place.vlan,
        numa0=place.numa0,
        template=place.template_vmid and f"{place.template_vmid} on {place.template_node}",
        held_until=status.hold_until,
        waits_until=status.wait_until,
        expires=status.expires_at,
        expires_when_stopped=stopped and f"for {format_duration(stopped)}",
        kept_until="further notice" if status.kept_forever else status.kept_until,
        move=move and f"{move.source} to {move.target}: {moving}. {move.message or ''}",
        evicts=None if dry_run else victims,
        would_evict=victims if dry_run else None,
        why=why,
        message=status.message,
    )
    return Report("claim", claim.raw, [table], _flat(claim), dry_run)


def _next_deadline(claim: "Claim") -> str | None:
    status = claim.status
    named = {
        "lapses": status.hold_until,
        "gives up": status.wait_until,
        "expires": status.expires_at,
    }
    first = min(((at, verb) for verb, at in named.items() if at), default=None)
    if first:
        return f"{first[1]} {first[0].astimezone():%Y-%m-%d %H:%M}"
    if status.expire_when_stopped and claim.held and not status.kept_forever:
        return f"expires {format_duration(status.expire_when_stopped)} after it stops"
    return None


def _flat(claim: "Claim") -> dict[str, Any]:
    return {"name": claim.name, "held": claim.held, **claim.raw["placement"], **claim.raw["status"]}


def _follow(client: "Client", name: str, timeout: float | None) -> "Claim | None":
    with progress() as show_step:

        def describe(claim: "Claim") -> None:
            state, why = claim.status.state, claim.status.message
            if state != "queued":
                jobs = client.jobs(project=claim.status.project, subject=name, limit=1)
                why = doing(jobs[0]) if jobs else None
                why = PAUSED if jobs.paused else why
            lead = f"{name} is {_BUSY.get(state, state)}"
            show_step(f"{lead}: {why}" if why else lead)

        return client.wait_for_claim(name, timeout=timeout, on_poll=describe)
