"""One run on one set-up: faults in a seeded order, each followed by a full inspection."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

from chaos.clients import Client, Crowd
from chaos.errands import ERRANDS, Errands
from chaos.farm import FARM
from chaos.faults import FAULTS, NEED_ERRANDS, possible_on
from chaos.inspection import find_orphans, inspect
from chaos.journal import Broken, Journal
from chaos.rig import Rig, set_up
from chaos.subjects import LAB
from chaos.waiting import Interrupted, Stuck, wait_for
from placement.model import places


@dataclass(frozen=True, kw_only=True)
class Plan:
    seed: int = 1
    rounds: int = 10
    """How often each fault strikes, at least."""
    writes: int = 500
    """Acknowledged between one fault and the next."""
    reads: int = 0
    """Before each write, besides that of what is to be written."""
    clients: int = 32
    pause: float = 0.05
    """A client's mean rest between its steps, in seconds."""
    rest: float = 0
    """A tenant's, between its errands."""
    faults: Sequence[str] = tuple(FAULTS)
    errands: Sequence[str] = tuple(ERRANDS)
    defects: Sequence[str] = ()


def run(
    setup: str,
    plan: Plan,
    folder: Path,
    journal: Journal | None = None,
    say: Callable[[str], object] = print,
    wants_more: Callable[[], bool] = lambda: False,
) -> Journal:
    """After the plan's rounds, faults go on while `wants_more`."""
    journal, rng = journal or Journal(), Random(plan.seed)
    with set_up(setup, folder, plan.defects, journal) as rig, suppress(Interrupted):
        try:
            rig.wait_until_well()
            wait_for("the farm", lambda: rig.cluster_health(rig.servers[0], FARM).get("healthy_at"))
            rig.crowd = _crowd(rig, plan, rng)
            faults = _faults(setup, plan, Random(rng.random()), wants_more)
            with closing(rig.crowd), closing(Errands(rig, plan.errands, plan.rest, rng)) as errands:
                for name in faults:
                    say(name)
                    _strike(rig, errands, name, plan.writes, rng)
                errands.finish()
                inspect(rig)
                find_orphans(rig)
        except Stuck as error:
            journal.report(Broken.STUCK, str(error))
    return journal


def _crowd(rig: Rig, plan: Plan, rng: Random) -> Crowd:
    nodes = sorted(places.of_cluster(rig.ledger.current().snapshot, LAB))
    ports = [server.port for server in rig.servers]
    clients = [
        Client(Random(rng.random()), ports, nodes, rig.journal, plan.reads)
        for _ in range(plan.clients)
    ]
    return Crowd(clients, plan.pause)


def _faults(setup: str, plan: Plan, rng: Random, wants_more: Callable[[], bool]) -> Iterator[str]:
    names = [name for name in plan.faults if name in possible_on(setup)]
    names = [name for name in names if plan.errands or name not in NEED_ERRANDS]
    for _ in range(plan.rounds):
        yield from rng.sample(names, len(names))
    while names:
        for name in rng.sample(names, len(names)):
            if not wants_more():
                return
            yield name


def _strike(rig: Rig, errands: Errands, name: str, writes: int, rng: Random) -> None:
    journal = rig.journal
    violations = journal.violation_count()
    try:
        with rig.crowd.working():
            rig.wait_for_writes(writes // 2)
            FAULTS[name](rig, rng)
            rig.wait_until_well()
            rig.wait_for_writes(writes - writes // 2)
        with errands.held_back():
            inspect(rig)
    except Stuck:
        journal.injected[name] += 1
        raise
    journal.injected[name] += 1  # Only now, since an interrupted fault has no verdict.
    journal.survived[name] += journal.violation_count() == violations
