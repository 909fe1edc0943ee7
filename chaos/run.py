"""One run on one set-up: faults in a seeded order, each followed by a full inspection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from chaos.clients import Client, working
from chaos.faults import FAULTS, possible_on
from chaos.inspection import inspect
from chaos.journal import Broken, Journal
from chaos.rig import Rig, Stuck, set_up


@dataclass(frozen=True, kw_only=True)
class Plan:
    seed: int = 1
    rounds: int = 10
    """How often each fault strikes."""
    writes: int = 500
    """Acknowledged between one fault and the next."""
    clients: int = 32
    pause: float = 0.05
    """A client's mean rest between its steps, in seconds."""
    faults: Sequence[str] = tuple(FAULTS)
    defects: Sequence[str] = ()


def run(setup: str, plan: Plan, folder: Path, say: Callable[[str], object] = print) -> Journal:
    journal = Journal()
    with set_up(setup, folder, plan.defects, journal) as rig:
        try:
            _strike(rig, plan, [name for name in plan.faults if name in possible_on(setup)], say)
        except Stuck as error:
            journal.report(Broken.STUCK, str(error))
    return journal


def _strike(rig: Rig, plan: Plan, faults: Sequence[str], say: Callable[[str], object]) -> None:
    rng, journal = Random(plan.seed), rig.journal
    rig.wait_until_well()
    nodes = sorted(rig.ledger.current().snapshot.providers)
    apis = [server.api for server in rig.servers]
    clients = [Client(Random(rng.random()), apis, nodes, journal) for _ in range(plan.clients)]
    for _ in range(plan.rounds):
        for name in rng.sample(faults, len(faults)):
            say(name)
            violations = journal.violation_count()
            with working(clients, plan.pause):
                rig.wait_for_writes(plan.writes // 2)
                journal.injected[name] += 1
                FAULTS[name](rig, rng)
                rig.wait_until_well()
                rig.wait_for_writes(plan.writes - plan.writes // 2)
            inspect(rig, clients)
            journal.survived[name] += journal.violation_count() == violations
