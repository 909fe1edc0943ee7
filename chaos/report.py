"""The table of a run, and what must be said beside it."""

from collections.abc import Iterator, Mapping, Sequence

from chaos.errands import ERRANDS
from chaos.faults import FAULTS
from chaos.journal import Journal, Outcome

EXAMPLES = 3


def report(journals: Mapping[str, Journal], errands: Sequence[str]) -> Iterator[str]:
    """Its lines. Each journal is a column, under its title."""
    columns = [dict(_figures(journal, errands)) for journal in journals.values()]
    rows = [(label, *(column[label] for column in columns)) for label in columns[0]]
    for row in (("", *journals), ["---"] * (1 + len(journals)), *rows):
        yield f"| {' | '.join(row)} |"
    for title, journal in journals.items():
        if missed := [kind for kind in errands if not journal.completed[kind]]:
            yield f"\n{title}. Never completed, and so not tested: {', '.join(missed)}."
        for broken, details in journal.violations.items():
            yield f"\n{title}. {broken} ({len(details):,} times):"
            yield from (f"  {each}" for each in sorted(details)[:EXAMPLES])


def _figures(journal: Journal, errands: Sequence[str]) -> Iterator[tuple[str, str]]:
    yield "**Operations run**", f"{journal.operation_count():,}"
    for outcome in Outcome:
        yield outcome, f"{journal.total(outcome):,}"
    yield "**Errands completed**", f"{sum(journal.completed[kind] for kind in ERRANDS):,}"
    for kind in ERRANDS:
        yield f"`{kind}`", f"{journal.completed[kind]:,}" if kind in errands else "not run"
    yield "Builds that failed", f"{journal.completed['failed build']:,}"
    yield "**Faults survived**", f"{journal.survived.total()} of {journal.injected.total()}"
    for name in FAULTS:
        count = journal.injected[name]
        yield f"`{name}`", f"{journal.survived[name]} of {count}" if count else "not run"
    slowest = max(journal.outage_seconds, default=None)
    yield "Slowest 503 with the database away or full", f"{slowest:.2f} s" if slowest else "not run"
    yield "**Violations found**", f"{journal.violation_count():,}"
