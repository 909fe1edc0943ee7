"""`move`, `cordon`, `uncordon` and `drain`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from placement.cli import plans
from placement.cli.claims import claim_report, follow_options
from placement.cli.exits import Exit, Failure
from placement.cli.groups import NamesItsCommands
from placement.cli.output import Report, Table, facts, state_of
from placement.cli.remote import dry_run_option, project_option, remote
from placement.cli.request import strategy_option
from placement.units import counted

if TYPE_CHECKING:
    from placement.client import Client, Cordon, Drain, Move


_SHUTDOWN = {"planned": "to shut down", "stopped": "shut down"}


@click.group(cls=NamesItsCommands)
def move() -> None:
    """Hold capacity on another node while a guest is migrated.

    NAME is a claim's, or CLUSTER/VMID for any guest.
    """


@move.command()
@click.argument("name")
@remote
@click.option("--target", metavar="NODE", help="[default: chosen]")
@plans.storage_option
@plans.bwlimit_option
@strategy_option
@plans.migrate_option
@dry_run_option
@follow_options
@project_option
def begin(
    client: "Client", name: str, detach: bool, timeout: float | None, **options: Any
) -> Report:
    """Hold capacity on the target, and print the command that migrates the guest.

    With --migrate the service migrates it.
    """
    begun: Move | None
    if guest := _guest(name):
        begun = client.begin_guest_move(*guest, **options)
        report = _move_report(begun, options["dry_run"])
    else:
        claim = client.begin_claim_move(name, **options)
        begun, report = claim.status.move, claim_report(claim)
    if begun and begun.command:
        lead = "A real move would print:" if report.dry_run else f"Run this on {begun.source}:"
        return replace(report, for_people=[*report.for_people, "", lead, f"  {begun.command}"])
    if not (begun and begun.job) or detach:
        return report
    job = client.wait_for_job(begun.job, timeout=timeout)
    ended = {"state": "failed" if job.error else "confirmed", "message": job.error}
    if guest:
        raw = {**begun.raw, **ended, "hold_until": None}
        report = _move_report(replace(begun, state=raw["state"], message=job.error, raw=raw))
    else:
        report = claim_report(client.get_claim(name))
    return replace(report, failure=Failure(job.error, Exit.CONFLICT) if job.error else None)


@move.command()
@click.argument("name")
@remote
@project_option
def confirm(client: "Client", name: str) -> Report:
    """The guest has arrived: release the source."""
    if guest := _guest(name):
        return _move_report(client.confirm_guest_move(*guest))
    return claim_report(client.confirm_claim_move(name))


@move.command()
@click.argument("name")
@remote
@project_option
def revert(client: "Client", name: str) -> Report:
    """The guest stayed: release the target."""
    if guest := _guest(name):
        return _move_report(client.revert_guest_move(*guest))
    return claim_report(client.revert_claim_move(name))


@click.command()
@click.argument("node")
@remote
@plans.reason_option
def cordon(client: "Client", node: str, reason: str | None) -> Report:
    """Keep new guests off a node."""
    return _cordon_report(client.cordon(node, reason=reason))


@click.command()
@click.argument("node")
@remote
@click.option("--bring-back", is_flag=True, help="Return the guests that its drain moved off.")
@click.option(
    "--migrate/--no-migrate",
    default=None,
    help="Have the service return them, or print the commands. [default: as in the drain]",
)
@plans.reason_option
@follow_options
def uncordon(
    client: "Client",
    node: str,
    bring_back: bool,
    migrate: bool | None,
    reason: str | None,
    detach: bool,
    timeout: float | None,
) -> Report:
    """Open a node again, stop its drain, and start what that shut down.

    With --bring-back the exit status is 10 while guests are still to return, unless --detach
    leaves that to the service, and 8 if one cannot.
    """
    if not bring_back:
        if migrate is not None:
            raise click.UsageError("--migrate and --no-migrate go only with --bring-back.")
        return _cordon_report(client.uncordon(node, reason=reason))
    found = client.bring_back(node, migrate=migrate, reason=reason)
    found = found if detach else _follow(client, node, found, timeout)
    failure = None
    if found.stuck:
        why = f"{counted(len(found.stuck), 'guest')} did not return, or start."
        failure = Failure(why, Exit.CONFLICT)
    elif found.state == "returning" and not (detach and plans.busy(found.moves)):
        failure = Failure(f"Guests are still to return to {found.node}.", Exit.UNFINISHED)
    return _drain_report(found, failure)


@click.command()
@click.argument("node")
@remote
@plans.migrate_option
@click.option("--all-or-nothing", is_flag=True, help="Only if every guest can move.")
@click.option(
    "--stuck",
    type=click.Choice(["leave", "refuse", "shutdown"], case_sensitive=False),
    help="What if a guest cannot move. uncordon starts those that were shut down. [default: leave]",
)
@click.option(
    "--stopped",
    type=click.Choice(["move", "stay"], case_sensitive=False),
    help="What stopped guests do. [default: move]",
)
@plans.storage_option
@plans.bwlimit_option
@plans.reason_option
@dry_run_option
@click.option("--status", is_flag=True, help="Only show how far its drain has come.")
@click.option("--stop", is_flag=True, help="Call off the moves that have not started.")
@follow_options
def drain(
    client: "Client",
    node: str,
    status: bool,
    stop: bool,
    detach: bool,
    timeout: float | None,
    **request: Any,
) -> Report:
    """Cordon a node, and find a place for each of its guests.

    It prints the commands that migrate them, or with --migrate has the service do it.
    The exit status is 0 only once nothing runs there; for a dry run, if all could move.
    """
    if status or stop:
        plans.check_alone(request, status=status, stop=stop)
        found = client.stop_drain(node) if stop else client.get_drain(node)
        return _drain_report(found, None if stop else _unless_empty(found))
    found = client.drain(node, **request)
    if (request["migrate"] or found.shutdowns) and not (detach or found.dry_run):
        found = _follow(client, node, found, timeout)
    return _drain_report(found, _unless_empty(found))


def _unless_empty(found: "Drain") -> Failure | None:
    """Fail while anything may run there: after status 0, a script may well reboot the node."""
    if found.state in ("returning", "returned"):
        return Failure(f"{found.node} is open again, and not empty.", Exit.CONFLICT)
    if found.stuck:
        why = f"{len(found.stuck)} of the guests of {found.node} cannot leave, or did not start."
        return Failure(why, Exit.CONFLICT)
    if found.dry_run:
        return None
    if found.state == "draining":
        return Failure(f"{found.node} is not empty yet.", Exit.UNFINISHED)
    if found.state != "drained":
        why = f"{found.node} may not be empty: it has no drain, or that was called off."
        return Failure(why, Exit.CONFLICT)
    if found.stale:
        return Failure(f"{found.node} may not be empty. {found.stale}", Exit.SERVICE_DOWN)
    return None


def _guest(name: str) -> tuple[str, int] | None:
    cluster, slash, vmid = name.partition("/")
    if slash and not vmid.strip().isdecimal():
        raise click.UsageError("Name a claim, or a guest as in lab/100.")
    return (cluster, int(vmid)) if slash else None


def _move_report(move: "Move", dry_run: bool = False) -> Report:
    state = state_of(move.state, dry_run=dry_run)
    table = facts(state=state, source=move.source, target=move.target, message=move.message)
    return Report("move", move.raw, [table], dry_run=dry_run)


def _cordon_report(node: "Cordon") -> Report:
    if node.disabled:
        sentence = f"{node.node} takes no new guests: it is {node.disabled_because or 'disabled'}."
    else:
        sentence = f"{node.node} is open to new guests."
    return Report("node", node.raw, [sentence])


def _drain_report(found: "Drain", failure: Failure | None) -> Report:
    stuck = {(each.guest, each.name) for each in found.stuck}  # Their cause tells of their move.
    moves = [m for m in found.moves if (m.guest, m.name) not in stuck]
    rows = [
        *(
            (m.guest, m.name, plans.move_state(m, dry_run=found.dry_run), m.target, m.message)
            for m in moves
        ),
        *(
            (s.guest, s.name, _SHUTDOWN.get(s.state or "", s.state), None, s.why)
            for s in found.shutdowns
        ),
        *((each.guest, each.name, "stuck", None, each.why) for each in found.stuck),
        *((each.guest, each.name, "skipped", None, each.why) for each in found.skipped),
    ]
    state = "a plan only" if found.dry_run else found.state
    shown: list[Table | str] = [f"The drain of {found.node}: {state}."]
    shown.append(Table(("guest", "name", "state", "target", "note"), rows, "It has no moves."))
    shown += plans.commands(found.moves, dry_run=found.dry_run, kind="drain")
    return Report("drain", found.raw, shown, failure=failure, dry_run=found.dry_run)


def _follow(client: "Client", node: str, begun: "Drain", timeout: float | None) -> "Drain":
    with plans.following(client) as show_step:

        def describe(found: "Drain") -> None:
            if busy := plans.busy(found.moves):
                verb = "return to" if found.state == "returning" else "leave"
                show_step(
                    f"{busy} of {counted(len(found.moves), 'guest')} still to {verb} {found.node}"
                )

        describe(begun)
        return client.wait_for_drain(node, timeout=timeout, on_poll=describe)
