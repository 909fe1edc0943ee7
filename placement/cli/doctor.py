"""`doctor`."""

import shutil
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from placement.cli.exits import Failure
from placement.cli.local import config_option, load_config
from placement.cli.output import Report, progress, reporting

if TYPE_CHECKING:
    from placement.doctor.checks import Examination
    from placement.doctor.findings import Finding

_INDENT = " " * 9


@click.command()
@config_option
@reporting
def doctor(config: Path | None) -> Report:
    """Check each cluster's set-up, and say how to mend it.

    It only reads. The exit status is 1 if something would stop the service from working.
    """
    from placement.doctor import rules
    from placement.doctor.checks import Examination

    settings = load_config(config).settings
    if not settings.clusters:
        raise Failure(
            "There is no [[cluster]] to check. Give --config, or run `pve-placement init`."
        )
    examined = {cluster.name: Examination(cluster) for cluster in settings.clusters}
    found = {name: examine(each) for name, each in examined.items()}
    views = {name: e.view for name, e in examined.items() if e.view and e.view.healthy}
    # Rules span the clusters, so what is said of them comes last.
    found[settings.clusters[-1].name] += rules.findings(settings, views)
    lines = [line for name, each in found.items() for line in (f"{name}:", *described(each))]
    data = [{"cluster": name, **asdict(one)} for name, each in found.items() for one in each]
    failed = [name for name, each in found.items() if has_failed(each)]
    failure = Failure(f"The service cannot work on {', '.join(failed)} yet.") if failed else None
    return Report("findings", data, lines, failure=failure)


def examine(examination: "Examination") -> list["Finding"]:
    with progress() as show_step, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Unverified HTTPS")  # A finding says so.
        show_step(f"Checking {', '.join(examination.settings.urls)}")
        return list(examination)


def has_failed(findings: Iterable["Finding"]) -> bool:
    return any(each.level == "failed" for each in findings)


def described(findings: Iterable["Finding"]) -> Iterator[str]:
    """Format findings for the terminal.

    Commands are never wrapped, so that they can be copied.
    """
    width = max(shutil.get_terminal_size().columns, 40)
    for each in findings:
        yield from textwrap.wrap(
            each.message,
            width,
            initial_indent=each.level.ljust(len(_INDENT)),
            subsequent_indent=_INDENT,
            break_long_words=False,
            break_on_hyphens=False,
        )
        yield from (f"{_INDENT}  {command}" for command in each.commands)
