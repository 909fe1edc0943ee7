"""Task ids, states and logs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from placement.proxmox import values
from placement.proxmox.errors import BadReply, ProxmoxError, classify

_HEX = "[0-9A-Fa-f]"
_UPID = re.compile(
    rf"UPID:([A-Za-z0-9][A-Za-z0-9.-]*):{_HEX}{{8}}:{_HEX}{{8,9}}:({_HEX}{{8}})"
    r":([^:\s/]+):([^:\s/]*):([^:\s/]+):"
)
_MIGRATION_START = re.compile(r"starting migration of (?:VM|CT) \d+ to node '([^']+)'")
_TIME = re.compile(r"^[0-9-]{10} [0-9:]{8} ")
_ERROR = re.compile(r"(?:TASK )?ERROR: (?:migration aborted \(duration [0-9:]+\): )?(.*)")
_NOT_OUTPUT = re.compile(r"#|\w+ing |start |shutdown |found |volume |conntrack |use ")
_MOST_CAUSES = 3


@dataclass(frozen=True, slots=True)
class Upid:
    """A task's id. Store `str(upid)`, and get it back with `parse_upid`."""

    text: str
    node: str
    started_at: int
    type: str
    vmid: int | None
    """For a clone this is the source."""
    user: str

    def __str__(self) -> str:
        return self.text

    @property
    def only_asks_ha(self) -> bool:
        """Such a task succeeds before anything has happened: watch the guest instead."""
        return self.type in ("hamigrate", "hastart", "hastop")


@dataclass(frozen=True, slots=True)
class TaskStatus:
    upid: Upid
    exit_status: str | None
    """None while the task runs."""
    ended_at: int | None = None
    """Only in a list."""

    @property
    def running(self) -> bool:
        return self.exit_status is None

    @property
    def succeeded(self) -> bool:
        return bool(re.fullmatch(r"OK|WARNINGS: \d+", self.exit_status or ""))

    @property
    def error(self) -> ProxmoxError | None:
        """Why the task failed, typed as the same failure of an HTTP call would be."""
        if self.exit_status is None or self.succeeded:
            return None
        return classify(self.exit_status)(self.exit_status, f"task {self.upid.type}")


def parse_upid(data: object) -> Upid:
    text = values.text(data, "a task id")
    parts = _UPID.fullmatch(text)
    if not parts:
        raise BadReply(f"{text[:100]!r} is not a task id")
    node, started, kind, subject, user = parts.groups()
    vmid = int(subject) if re.fullmatch(r"[0-9]{3,9}", subject) else None
    return Upid(text, node, int(started, 16), kind, vmid, user)


def parse_task_status(data: object) -> TaskStatus:
    row = values.record(data, "the task status")
    if row.get("status") not in ("running", "stopped"):
        raise BadReply("a task should be running or stopped")
    ending = values.optional_text(row.get("exitstatus"), "exitstatus") or "unexpected status"
    return TaskStatus(parse_upid(row.get("upid")), None if row["status"] == "running" else ending)


def parse_task_list(data: object) -> tuple[TaskStatus, ...]:
    """In a list, `status` is the exit status, and a task that runs has no `endtime`."""
    return tuple(
        TaskStatus(
            parse_upid(row.get("upid")),
            values.text(row.get("status", ""), "status") if row.get("endtime") else None,
            values.positive(row.get("endtime"), "endtime"),
        )
        for row in values.records(data, "the tasks")
    )


def parse_task_log(data: object) -> tuple[str, ...]:
    rows = sorted(values.records(data, "the log"), key=lambda r: values.integer(r.get("n"), "n"))
    lines = tuple(values.text(row.get("t", ""), "a log line") for row in rows)
    return () if lines == ("no content",) else lines


def parse_migration_target(data: object) -> str | None:
    """From a migration's log, the only place that names where the guest is going."""
    found = _MIGRATION_START.search("\n".join(parse_task_log(data)))
    return found[1] if found else None


def cause_in(log: Sequence[str]) -> str | None:
    """Find why a task failed. A migration's own verdict is only `migration aborted`."""
    lines = [_TIME.sub("", line).strip() for line in log]
    if refused := [line for line in lines if re.match("can't migrate local (disk|volume)", line)]:
        return "; ".join(refused[:_MOST_CAUSES])
    for number, line in enumerate(lines):
        if error := _ERROR.match(line):
            # Where a command has failed, its own output comes just before.
            said = takewhile(lambda each: not _NOT_OUTPUT.match(each), reversed(lines[:number]))
            is_vague = re.search(r"exit code [0-9]+$|^startup for container", error[1])
            output = list(filter(None, said))[:_MOST_CAUSES] if is_vague else []
            return "; ".join([*reversed(output), error[1]])
    return None
