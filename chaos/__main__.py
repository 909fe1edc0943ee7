"""Runs the harness, and prints its table. The exit status is 1 if it found a violation."""

import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from chaos.faults import FAULTS
from chaos.journal import Journal, Outcome
from chaos.launcher import DEFECTS
from chaos.rig import SETUPS
from chaos.run import Plan, run

EXAMPLES = 3


@click.command(context_settings={"show_default": True})
@click.option(
    "--setup", "setups", type=click.Choice(list(SETUPS)), multiple=True, default=[*SETUPS]
)
@click.option(
    "--fault", "faults", type=click.Choice(list(FAULTS)), multiple=True, default=[*FAULTS]
)
@click.option("--seed", default=Plan.seed)
@click.option("--rounds", type=click.IntRange(1), default=Plan.rounds, help="Of every fault.")
@click.option("--writes", type=click.IntRange(1), default=Plan.writes, help="Between faults.")
@click.option("--clients", type=click.IntRange(1), default=Plan.clients)
@click.option("--pause", type=click.FloatRange(0), default=Plan.pause, help="A client's, in s.")
@click.option(
    "--break",
    "defects",
    type=click.Choice(list(DEFECTS)),
    multiple=True,
    help="Patch a defect into the servers, which the harness must then report.",
)
def main(setups: Sequence[str], **plan: Any) -> None:
    """Inject faults into throwaway servers, and check that nothing is lost."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Leave no server behind.
    folder = Path(tempfile.mkdtemp(prefix="placement-chaos-"))
    journals = {}
    for setup in dict.fromkeys(setups):
        _say(SETUPS[setup])
        (folder / setup).mkdir()
        journals[SETUPS[setup]] = run(setup, Plan(**plan), folder / setup, _say)
    columns = [dict(_figures(journal)) for journal in journals.values()]
    rows = [(label, *(column[label] for column in columns)) for label in columns[0]]
    for row in (("", *journals), ["---"] * (1 + len(journals)), *rows):
        click.echo(f"| {' | '.join(row)} |")
    for title, journal in journals.items():
        for broken, details in journal.violations.items():
            click.echo(f"\n{title}. {broken} ({len(details):,} times):")
            click.echo("\n".join(f"  {each}" for each in sorted(details)[:EXAMPLES]))
    if any(journal.violations for journal in journals.values()):
        sys.exit(f"The servers' logs are in {folder}.")
    shutil.rmtree(folder)


def _say(step: str) -> None:
    click.echo(f"{time.strftime('%X')} {step}", err=True)


def _figures(journal: Journal) -> Iterator[tuple[str, str]]:
    yield "**Operations run**", f"{journal.operations.total():,}"
    for outcome in Outcome:
        yield outcome, f"{journal.total(outcome):,}"
    yield "**Faults survived**", f"{journal.survived.total()} of {journal.injected.total()}"
    for name in FAULTS:
        count = journal.injected[name]
        yield f"`{name}`", f"{journal.survived[name]} of {count}" if count else "not run"
    slowest = max(journal.outage_seconds, default=None)
    yield "Slowest 503 with the database away or full", f"{slowest:.2f} s" if slowest else "not run"
    yield "**Violations found**", f"{journal.violation_count():,}"


main()
