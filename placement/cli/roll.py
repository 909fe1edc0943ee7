"""`roll`, and the operator's own commands that it runs."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from placement.cli import plans
from placement.cli.claims import follow_options
from placement.cli.exits import Exit, Failure
from placement.cli.failover import cluster_argument, only_cluster
from placement.cli.output import Report, Table, note
from placement.cli.remote import dry_run_option, remote

if TYPE_CHECKING:
    from placement.client import Client, Roll, RollStep

_OPTIONS = {"before": "--before", "work": "--run", "after": "--after"}
"""By the pause at which each runs."""

STAGES = {
    "checking": "Checking the cluster.",
    "emptying": "Moving its guests off.",
    "holding_for_ha": "Holding capacity for the guests that HA will move.",
    "before": "Waiting for --before.",
    "left_to_ha": "Waiting for HA to move its guests.",
    "checking_again": "Checking the cluster again.",
    "shutting_down": "Shutting down the guests that cannot move.",
    "verifying": "Checking that it is empty.",
    "work": "Waiting for the work on it.",
    "rebooting": "Rebooting it.",
    "after": "Waiting for --after.",
    "recovering": "Waiting for the cluster to be healthy.",
    "starting": "Starting the guests that were shut down.",
    "returning": "Bringing its guests back.",
    "restarting": "Starting the guests that are still down.",
}
"""What is being done with a node, by the roll's `stage`."""


@click.command()
@cluster_argument
@remote
@click.option(
    "--nodes", "--node", multiple=True, metavar="A,B", help="In this order. [default: all]"
)
@plans.migrate_option
@click.option("--run", "work", metavar="COMMAND", help="The work on each emptied {node}.")
@click.option("--before", metavar="COMMAND", help="Runs once our moves off {node} are made.")
@click.option("--after", metavar="COMMAND", help="Runs before the wait for a healthy cluster.")
@click.option("--reboot", is_flag=True, help="Have the service reboot each node, after --run.")
@click.option("--expect-reboot", is_flag=True, help="Your work reboots it: wait until it has.")
@click.option("--no-return", is_flag=True, help="Guests go to nodes that are done, and stay.")
@click.option(
    "--stuck",
    type=click.Choice(["refuse", "shutdown"], case_sensitive=False),
    help="What if a guest cannot move. [default: refuse]",
)
@click.option("--ha-maintenance", is_flag=True, help="--before puts {node} into HA maintenance.")
@click.option("--trust-quorum", is_flag=True, help="Go on where votes are unknown.")
@plans.storage_option
@plans.bwlimit_option
@plans.reason_option
@dry_run_option
@click.option("--status", is_flag=True, help="Only show how far the latest one has come.")
@click.option("--continue", "go_on", is_flag=True, help="Say that what it waits for is done.")
@click.option("--resume", is_flag=True, help="Follow it again, and retry what has failed.")
@click.option("--stop", is_flag=True, help="End it where it is.")
@follow_options
def roll(
    client: "Client",
    name: str | None,
    status: bool,
    go_on: bool,
    resume: bool,
    stop: bool,
    detach: bool,
    timeout: float | None,
    **request: Any,
) -> Report:
    """Empty each node in turn, do the work on it, and bring its guests back.

    Commands run on this machine, with {node} for the node's name. Give them again with --resume
    or --continue. The exit status is 10 while it waits for you, and 8 if it has failed.
    CLUSTER is needed if there are several.
    """
    hooks = {pause: text for pause in _OPTIONS if (text := request.pop(pause)) is not None}
    for pause in (pause for pause, text in hooks.items() if not text.strip()):
        raise click.UsageError(f"{_OPTIONS[pause]} is empty.")
    if status or go_on or resume or stop:
        others = {**request, **(hooks if status or stop else {})}
        plans.check_alone(others, status=status, resume=resume, stop=stop, **{"continue": go_on})
    if detach and hooks:
        raise click.UsageError("--detach would leave nobody to run your commands.")
    cluster = only_cluster(client, name, " To roll some nodes, give --nodes.")
    if status or stop:
        found = client.stop_roll(cluster) if stop else client.get_roll(cluster)
    elif go_on or resume:
        found = client.get_roll(cluster)
        for pause in (each for each in hooks if found.steps and each not in found.pauses):
            raise click.UsageError(
                f"This roll was begun without {_OPTIONS[pause]}, so it would not wait for that "
                "command. Stop it, and begin again."
            )
        if go_on or found.state in ("waiting", "failed"):
            found = client.continue_roll(cluster, node=found.node, stage=found.stage, again=resume)
    else:
        request["nodes"] = [n for text in request["nodes"] for n in text.split(",")] or None
        request["return_guests"] = not request.pop("no_return")
        found = client.roll(cluster, pauses=list(hooks), **request)
    failure = None
    if not (status or stop or detach or found.dry_run):
        found, failure = _follow(client, cluster, hooks, timeout)
    told = [*_told(found)]
    if detach and not status and found.state == "running":
        told += ["", "It goes on. `roll --status` shows how far it has come."]
    elif not stop:
        failure = failure or _unless_done(found)
    return Report("roll", found.raw, told, failure=failure, dry_run=found.dry_run)


def _follow(
    client: "Client", cluster: str, hooks: Mapping[str, str], timeout: float | None
) -> tuple["Roll", Failure | None]:
    """Watch it, and run each command at its pause, until it ends or needs the operator."""
    end = None if timeout is None else time.monotonic() + timeout
    while True:
        found = _watch(client, cluster, stays=bool(hooks), end=end)
        if found.state != "waiting" or not (found.node and found.stage and found.stage in hooks):
            return found, None
        if failure := _run(hooks[found.stage], found.node, _OPTIONS[found.stage]):
            return found, failure
        client.continue_roll(cluster, node=found.node, stage=found.stage)


def _watch(client: "Client", cluster: str, *, stays: bool, end: float | None) -> "Roll":
    """Show its progress. One who `stays` is shown the commands to run elsewhere meanwhile."""
    printed: set[str | None] = set()
    with plans.following(client) as show_step:

        def describe(found: "Roll") -> None:
            new = [each for each in found.commands if each.command not in printed]
            printed.update(each.command for each in new)
            for line in plans.commands(new, dry_run=False, kind="roll"):
                note(line)
            at, step = next(pair for pair in enumerate(found.steps, 1) if pair[1].state != "done")
            busy = plans.busy((*step.moves, *step.returns))
            doing = found.message or STAGES.get(step.state, f"It is {step.state}.")
            left = f" {busy} to go." if busy else ""
            show_step(f"{step.node}, {at} of {len(found.steps)}: {doing}{left}")

        timeout = end and max(0.0, end - time.monotonic())
        return client.wait_for_roll(
            cluster, until_commands=not stays, timeout=timeout, on_poll=describe
        )


def _run(template: str, node: str, option: str) -> Failure | None:
    # A variable's value is never run, whichever quotes the operator has put around it.
    text = node if shlex.quote(node) == node else '"$PLACEMENT_NODE"'
    command = template.replace("{node}", text)
    note(f"{node}: {command}")
    # Its output must not get into what scripts read.
    environment = {**os.environ, "PLACEMENT_NODE": node}
    status = subprocess.run(command, shell=True, env=environment, stdout=sys.__stderr__).returncode
    if not status:
        return None
    return Failure(
        f"{option} ended with status {status} on {node}, so the roll waits there. Give your "
        "commands again with `roll --resume` to run it anew, or with `roll --continue` once you "
        "have done it by hand. `roll --stop` gives up.",
        Exit.CONFLICT,
    )


def _unless_done(found: "Roll") -> Failure | None:
    if found.state in ("done", "planned"):
        return None
    if found.state in ("running", "waiting"):
        advice = " `roll --resume` follows it on." if found.state == "running" else ""
        return Failure(f"The roll is not over. {found.message or ''}{advice}", Exit.UNFINISHED)
    why = {"idle": f"{found.cluster} has not been rolled yet.", "stopped": "The roll was stopped. "}
    return Failure(why.get(found.state, "") + (found.message or ""), Exit.CONFLICT)


def _told(found: "Roll") -> Iterator[Table | str]:
    if not found.steps:
        return
    yield f"The roll of {found.cluster}: {'a plan only' if found.dry_run else found.state}."
    counts = [
        (step.node, step.state, len(step.moves), len(step.returns), len(step.stuck) or None)
        for step in found.steps
    ]
    yield Table(("node", "state", "moves", "returns", "stuck"), counts)
    shown = [step for step in found.steps if found.dry_run or step.node == found.node]
    rows = [row for step in found.steps for row in _rows(step, with_moves=step in shown)]
    if rows:
        yield from ("", Table(("guest", "name", "source", "target", "state", "note"), rows))
    yield from plans.commands(found.commands, dry_run=False, kind="roll")
    if found.state == "stopped" and found.message:
        yield from ("", found.message)


def _rows(step: "RollStep", *, with_moves: bool) -> Iterator[tuple[object, ...]]:
    begun = [move for move in step.returns if move.state != "planned"]
    for m in (begun or step.moves) if with_moves else ():
        yield m.guest, m.name, m.source, m.target, m.state, m.message
    for each in step.stuck:
        state = "shut down" if each.state == "stopped" else "stuck"
        yield each.guest, each.name, step.node, None, state, each.reason
    for left in step.not_returned:
        yield left.guest, left.name, None, step.node, "not returned", left.reason
