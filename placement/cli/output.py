"""What commands print: tables for people, JSON or shell variables for scripts."""

import csv
import json
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import wraps
from typing import Any

import click

from placement.cli.exits import Failure
from placement.cli.values import Command
from placement.errors import listing
from placement.logs import printable
from placement.units import format_duration

_UNLIMITED_WIDTH = 100_000
_BAR_WIDTH = 6


@dataclass(frozen=True)
class Table:
    """A column with nothing in it is left out."""

    headers: Sequence[str] | None
    rows: Sequence[Sequence[object]]
    if_empty: str = ""


@dataclass(frozen=True)
class Report:
    """A command's result, in every format."""

    name: str
    """Leads the names of its shell variables."""
    data: Any
    for_people: Sequence[Table | str]
    variables: Any = None
    """For `--format env`, where that is not `data`."""
    dry_run: bool = False
    failure: Failure | None = None
    """Ends the command, once the rest is printed."""
    rows: Sequence[Sequence[object]] = ()
    """For `--format csv`, with the header."""
    only_project: str | None = None
    """The one project that the token sees, which a reader of the table has to be told."""
    other_projects: Sequence[str] = ()
    """Those that have what an admin's table of one project leaves out."""


def with_csv(command: Command) -> Command:
    """Offer `--format csv`, for a command whose report has `rows`."""
    vars(command)["has_csv"] = True
    return command


def reporting(command: Callable[..., Report]) -> Callable[..., None]:
    """Give a command `--format`, and print the report that it returns."""
    has_csv = getattr(command, "has_csv", False)

    @click.option(
        "--format",
        "form",
        type=click.Choice(
            ["table", "json", "env", *(["csv"] if has_csv else [])], case_sensitive=False
        ),
        default="table",
        help="For people (the default), or for scripts.",
    )
    @wraps(command)
    def run(form: str, **options: Any) -> None:
        report = command(**options)
        if form == "json":
            click.echo(json.dumps(report.data, indent=2))
        elif form == "csv":
            csv.writer(sys.stdout).writerows(map(_inert, row) for row in report.rows)
        elif form == "env":
            source = report.data if report.variables is None else report.variables
            for name, value in _variables(report.name, source):
                click.echo(f"{name}={shlex.quote(printable(value))}")
        else:
            for part in report.for_people:
                click.echo(printable(part) if isinstance(part, str) else _drawn(part))
            if report.only_project:
                note(f"This token sees only the project {report.only_project}.")
            if report.other_projects:
                others = listing(report.other_projects)
                note(f"Other projects have {report.name}: {others}. --project '*' lists all.")
            if report.dry_run:
                click.echo("This was a dry run: nothing has changed.")
        if report.failure:
            raise report.failure

    return run


def facts(**values: object) -> Table:
    """Format facts one to a line, without those that are not there."""
    given = {key: value for key, value in values.items() if value is not None and value != ""}
    return Table(None, [(key.replace("_", " "), value) for key, value in given.items()])


def none_of(what: str, only_project: str | None, other_projects: Sequence[str] = ()) -> str:
    """Word an empty listing. Other projects may have plenty."""
    if other_projects:
        return f"There are no {what} in this project."
    return f"There are no {what}{f' in the project {only_project}' if only_project else ''}."


def elsewhere(refusal: Mapping[str, Any]) -> str:
    """Return a sentence, with a leading space, on the projects that have what was not found."""
    others = refusal.get("other_projects")
    return f" There is one in {listing(others)}: give --project." if others else ""


def state_of(state: str, *, dry_run: bool) -> str:
    """Word a state. A dry run's reply has the one that a real request would have led to."""
    return f"would be {state}" if dry_run else state


def note(sentence: str) -> None:
    """Print a note for whoever is watching. It stays out of what scripts read."""
    click.echo(printable(sentence), err=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows how far the work is. Without a terminal, one line a change."""
    from rich.console import Console
    from rich.status import Status
    from rich.text import Text

    began, last = time.monotonic(), ""
    spinner = Status("", console=Console(stderr=True)) if sys.stderr.isatty() else None

    def show(step: str) -> None:
        nonlocal last
        line = printable(f"[{format_duration(time.monotonic() - began)}] {step}")
        if spinner:
            spinner.update(Text(line))
            spinner.start()
        elif step != last:
            note(line)
        last = step

    try:
        yield show
    finally:
        if spinner:
            spinner.stop()


def amount(resource_class: str, count: int) -> str:
    """Format an amount: `8G` for 8192 MEMORY_MB. Classes that are not sizes stay counts."""
    units = {"_MB": "MGTP", "_GB": "GTP"}.get(resource_class[-3:])
    if not units or not count:
        return str(count)
    size = float(count)
    while abs(size) >= 1024 and len(units) > 1:
        size, units = size / 1024, units[1:]
    return f"{size:.1f}".removesuffix(".0") + units[0]


def bar(used: float, capacity: float) -> str:
    """Draw a usage bar.

    Empty only if nothing is used, and full only if nothing is free.
    """
    full, empty = "█░" if "utf" in (sys.stdout.encoding or "").lower() else "#."
    if used <= 0 or used >= capacity:
        return (full if used > 0 else empty) * _BAR_WIDTH
    filled = min(max(round(used / capacity * _BAR_WIDTH), 1), _BAR_WIDTH - 1)
    return full * filled + empty * (_BAR_WIDTH - filled)


def _inert(value: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


def _cell(value: object) -> str:
    match value:
        case None:
            return ""
        case datetime():
            return value.astimezone().strftime("%Y-%m-%d %H:%M")
        case list() | tuple():
            return ", ".join(map(_cell, value))
    return printable(str(value))


def _drawn(table: Table) -> str:
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    rows = [list(map(_cell, row)) for row in table.rows]
    if not rows:
        return table.if_empty
    kept = [index for index, column in enumerate(zip(*rows, strict=True)) if any(column)]
    grid = Grid(box=None, pad_edge=False, padding=(0, 2, 0, 0), show_header=bool(table.headers))
    for index in kept:
        grid.add_column(table.headers[index].upper() if table.headers else "", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(row[index]) for index in kept))
    # In a pipe each row stays on one line, for grep and awk.
    has_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    console = Console(width=None if has_width else _UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _variables(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, list | tuple):
        value = {"count": len(value), **dict(enumerate(value))}
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _variables(f"{name}_{key}", inner)
    else:
        text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
        yield re.sub(r"[^A-Z0-9]", "_", name.upper()), text
