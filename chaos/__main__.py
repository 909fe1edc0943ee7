"""Runs the harness, and prints its table. The exit status is 1 after a violation or a signal."""

import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import click

from chaos.errands import ERRANDS
from chaos.faults import FAULTS
from chaos.journal import Journal
from chaos.launcher import DEFECTS
from chaos.report import report
from chaos.rig import SETUPS
from chaos.run import Plan, run
from chaos.waiting import interruption


@click.command(context_settings={"show_default": True})
@click.option(
    "--setup", "setups", type=click.Choice(list(SETUPS)), multiple=True, default=[*SETUPS]
)
@click.option(
    "--fault", "faults", type=click.Choice(list(FAULTS)), multiple=True, default=[*FAULTS]
)
@click.option(
    "--errand", "errands", type=click.Choice(list(ERRANDS)), multiple=True, default=[*ERRANDS]
)
@click.option("--operations", default=0, help="Go on after the rounds until so many, in all.")
@click.option("--reads", type=click.IntRange(0), default=Plan.reads, help="More, for each write.")
@click.option("--seed", default=Plan.seed)
@click.option("--rounds", type=click.IntRange(1), default=Plan.rounds, help="Of every fault.")
@click.option("--writes", type=click.IntRange(1), default=Plan.writes, help="Between faults.")
@click.option("--clients", type=click.IntRange(1), default=Plan.clients)
@click.option("--pause", type=click.FloatRange(0), default=Plan.pause, help="A client's, in s.")
@click.option("--rest", type=click.FloatRange(0), default=0.0, help="Between errands, in s.")
@click.option(
    "--break",
    "defects",
    type=click.Choice(list(DEFECTS)),
    multiple=True,
    help="Patch a defect into the servers, which the harness must then report.",
)
def main(setups: Sequence[str], operations: int, **options: Any) -> None:
    """Inject faults into throwaway servers, and check that nothing is lost."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: interruption.set())
    plan, began = Plan(**options), time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="placement-chaos-"))
    journals = {setup: Journal() for setup in setups}

    def counted() -> int:
        return sum(journal.operation_count() for journal in journals.values())

    def run_on(setup: str) -> None:
        def say(step: str) -> None:
            found = journals[setup].violation_count()
            progress = f"{counted():,} operations in all, {found} violations here"
            click.echo(f"{time.strftime('%X')} {setup}: {step} ({progress})", err=True)

        (folder / setup).mkdir()
        run(setup, plan, folder / setup, journals[setup], say, lambda: counted() < operations)

    # Side by side, so that one has the cores while the other waits out a fault.
    with ThreadPoolExecutor(len(journals)) as pool:
        running = [pool.submit(run_on, setup) for setup in journals]
        while wait(running, timeout=1).not_done:
            pass  # A signal that another thread took is handled only when this one wakes.
    for line in report({SETUPS[setup]: each for setup, each in journals.items()}, plan.errands):
        click.echo(line)
    click.echo(f"\n{counted():,} operations in {time.monotonic() - began:,.0f} s.")
    for each in running:
        each.result()
    if any(journal.violations for journal in journals.values()):
        sys.exit(f"The servers' logs are in {folder}.")
    shutil.rmtree(folder)
    if interruption.is_set():
        sys.exit("Interrupted. What was written since the last inspection is not fully checked.")


main()
