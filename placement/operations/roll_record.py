"""What a roll is asked for, what its row holds, and how that is shown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, TypedDict

from marshmallow import validate

from placement.config.section import setting
from placement.errors import listing
from placement.forms import Choice, CommaList, Count, Flag, Text
from placement.model import places
from placement.model.move import BWLIMIT_HELP, STORAGE_HELP
from placement.operations.drain_progress import Progress
from placement.operations.drains import REFUSE, SHUTDOWN
from placement.operations.move_progress import named, shown_left
from placement.planning.roll import Step
from placement.store.plan_rows import StoredPlan

MOST_NODES = 2000


class Stage(StrEnum):
    """What is done with each node, in order. The values are stored."""

    CHECKING = "checking"
    EMPTYING = "emptying"
    HOLDING_FOR_HA = "holding_for_ha"
    BEFORE = "before"
    LEFT_TO_HA = "left_to_ha"
    CHECKING_AGAIN = "checking_again"
    SHUTTING_DOWN = "shutting_down"
    VERIFYING = "verifying"
    WORK = "work"
    REBOOTING = "rebooting"
    AFTER = "after"
    RECOVERING = "recovering"
    STARTING = "starting"
    RETURNING = "returning"
    RESTARTING = "restarting"


PAUSES = (Stage.BEFORE, Stage.WORK, Stage.AFTER)
STAGES = list(Stage)


@dataclass(frozen=True, kw_only=True)
class RollRequest:
    nodes: Sequence[str] = setting(
        CommaList(Text(), validate=validate.Length(1, MOST_NODES)),
        (),
        about="In this order. By default all of the cluster's, by name.",
    )
    migrate: bool = setting(
        Flag(), False, about="Have the service migrate. Otherwise you run each move's `command`."
    )
    return_guests: bool = setting(
        Flag(), True, about="If false, guests go to nodes that are done, and stay there."
    )
    stuck: str = setting(
        Choice([REFUSE, SHUTDOWN]),
        REFUSE,
        about="With `shutdown`, a guest that cannot move is down during its node's work.",
    )
    reboot: bool = setting(Flag(), False, about="Have the service reboot each node.")
    expect_reboot: bool = setting(
        Flag(), False, about="Your work reboots each node, so wait until it has restarted."
    )
    ha_maintenance: bool = setting(
        Flag(),
        False,
        about="You put each node into HA maintenance. Guests that failback holds are left to HA.",
    )
    pauses: Sequence[str] = setting(
        CommaList(Choice(PAUSES), validate=validate.Length(max=len(PAUSES))),
        (),
        about="Where it waits for `continue`. Without `reboot` it always waits at `work`.",
    )
    trust_quorum: bool = setting(
        Flag(), False, about="Go on where votes are unknown, or a node stands alone."
    )
    storage: str | None = setting(Text(), None, about=STORAGE_HELP)
    bwlimit: int | None = setting(Count(1), None, about=BWLIMIT_HELP)
    reason: str | None = setting(Text(1000), None, about="For the events.")

    def pauses_at(self, stage: str) -> bool:
        return stage in self.pauses or (stage == Stage.WORK and not self.reboot)


Line = Sequence[Any]
"""A move's VMID, name, source, target and state. A roll has thousands, so they are kept short."""


class StoredStep(TypedDict):
    node: str
    node_uuid: str
    moves: list[Line]
    returns: list[Line]
    stuck: list[dict[str, Any]]
    not_returned: list[dict[str, Any]]


class Position(TypedDict, total=False):
    """How far the present node has come."""

    stage: str
    since: float
    planned: bool
    """The stage's moves have been held."""
    jobs: list[int]
    """The stage's own."""
    passed: list[str]
    """The pauses that are over."""
    in_maintenance: bool
    """As the node was before."""
    down_since: float
    """A restart after this counts."""
    rebooted: bool
    message: str | None
    failure: str | None
    unsure: bool
    """The failure is a doubt about quorum, which an admin may overrule."""


class Details(TypedDict):
    request: dict[str, Any]
    who: str
    steps: list[StoredStep]
    at: int
    position: Position


Stored = StoredPlan[Details]


def request_of(stored: Stored) -> RollRequest:
    return RollRequest(**stored.details["request"])


def step_of(stored: Stored) -> StoredStep:
    return stored.details["steps"][stored.details["at"]]


def at_position(stored: Stored, changes: Position) -> Stored:
    position: Position = {**stored.details["position"], **changes}
    return replace(stored, details={**stored.details, "position": position})


def entering(stage: str, now: float) -> Position:
    return {"stage": stage, "since": now, "planned": False, "jobs": [], "message": None}


def stored_step(step: Step) -> StoredStep:
    name = places.node_name(step.node)

    def shown(moves: Iterable[Any], *, back: bool) -> list[Line]:
        ends = ((move, (name, places.node_name(move.target))) for move in moves)
        return [
            (m.workload.vmid, named(m.workload)["name"], *pair[:: -1 if back else 1], "planned")
            for m, pair in ends
        ]

    return {
        "node": name,
        "node_uuid": step.node.uuid,
        "moves": shown(step.moves, back=False),
        "returns": shown(step.returning, back=True),
        "stuck": [shown_left(each.workload, each.why) for each in step.stuck],
        "not_returned": [shown_left(each.workload, each.why) for each in step.staying_away],
    }


def noting(stored: Stored, progress: Progress) -> Stored:
    """Keep what the present node's drain shows, since a guest's next move replaces its row."""
    step = step_of(stored).copy()
    lines: list[Line] = [
        (m["vmid"], m["name"], m["source"], m["target"], m["state"]) for m in progress.moves
    ]
    if progress.state in ("returning", "returned"):
        step["returns"], step["not_returned"] = lines, progress.stuck
    elif progress.state != "idle":
        step["moves"], step["stuck"] = lines, [*progress.shutdowns, *progress.stuck]
    steps = list(stored.details["steps"])
    steps[stored.details["at"]] = step
    return replace(stored, details={**stored.details, "steps": steps})


def state_of(stored: Stored) -> str:
    position = stored.details["position"]
    if stored.ended_at is not None:
        return "stopped" if stored.stopped else "done"
    if position.get("failure"):
        return "needs_consent" if position.get("unsure") else "failed"
    return "waiting" if position["stage"] in PAUSES else "running"


def shown(stored: Stored, live: Progress | None = None) -> dict[str, Any]:
    """Make the reply. `live` is the drain of the present node, while that has one."""
    stored = noting(stored, live) if live else stored
    state, at, position = state_of(stored), stored.details["at"], stored.details["position"]
    steps = [_shown_step(stored, each) for each in stored.details["steps"]]
    for number, step in enumerate(steps):
        is_done = number < at or state == "done"
        step["state"] = "done" if is_done else position["stage"] if number == at else "planned"
    if live and live.state != "idle":
        steps[at]["returns" if live.state in ("returning", "returned") else "moves"] = live.moves
    is_over = state == "done"
    return {
        "cluster": stored.cluster,
        "state": state,
        "node": None if is_over else steps[at]["node"],
        "stage": None if is_over else position["stage"],
        "message": None if is_over else _message(stored, state, live),
        "pauses": [each for each in PAUSES if request_of(stored).pauses_at(each)],
        "migrate": stored.details["request"]["migrate"],
        "steps": steps,
    }


def _shown_step(stored: Stored, step: StoredStep) -> dict[str, Any]:
    def move(line: Line) -> Mapping[str, Any]:
        vmid, name, source, target, state = line
        guest = f"{stored.cluster}/{vmid}" if vmid else name
        rest = dict.fromkeys(("message", "hold_until", "command"))
        ends = {"source": source, "target": target}
        return {"guest": guest, "vmid": vmid, "name": name, "state": state, **ends, **rest}

    return {**step, **{part: list(map(move, step[part])) for part in ("moves", "returns")}}


def _message(stored: Stored, state: str, live: Progress | None) -> str | None:
    position, node = stored.details["position"], step_of(stored)["node"]
    reopen = f"`pve-placement uncordon {node} --bring-back`"
    if state == "stopped":
        return f"If {node} is still cordoned, {reopen} opens it and returns its guests."
    if state == "needs_consent":
        return f"{position['failure']} `pve-placement roll --continue` goes on regardless."
    if state == "failed":
        return (
            f"{str(position['failure']).rstrip('.')}. Mend that and go on with "
            f"`pve-placement roll --resume`, or give up with "
            f"`pve-placement roll --stop` and {reopen}."
        )
    if state == "waiting" and position["stage"] == Stage.WORK and live and live.stuck:
        names = listing(each["guest"] for each in live.stuck)
        return (
            f"{node} was empty, but is no longer: {names}. If its work is still to be done, "
            "`pve-placement roll --resume` empties it again. Otherwise give `--continue`."
        )
    if state == "waiting":
        due: dict[str, str] = {
            Stage.BEFORE: f"Our moves off {node} are made. Do what comes before its work.",
            Stage.WORK: f"{node} is empty. Do the work on it.",
            Stage.AFTER: f"The work on {node} is over. Do what comes after it.",
        }
        return f"{due[position['stage']]} Then run `pve-placement roll --continue`."
    return position.get("message")
