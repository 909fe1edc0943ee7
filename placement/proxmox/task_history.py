"""What the cluster's recent tasks tell about each guest."""

from collections import defaultdict
from collections.abc import Iterable

from placement.proxmox.resources import GuestRow
from placement.proxmox.tasks import TaskStatus, Upid

_POWER = ("qmstart", "qmstop", "qmshutdown", "qmreboot")
_LONGEST_GAP = 120.0
"""Seconds. A node lists only its last 25 tasks, so after longer some may have been missed."""


class TaskHistory:
    def __init__(self) -> None:
        self._by_vmid: dict[int, list[TaskStatus]] = {}
        self._restarts: dict[int, str] = {}
        self._read_at: float | None = None
        self.watched_since = 0.0
        """Since when no task has been missed."""

    def follow(self, tasks: Iterable[TaskStatus] | None, now: float) -> None:
        """Take a round's task list, or None if it could not be read."""
        is_continued = self._read_at is not None and 0 <= now - self._read_at <= _LONGEST_GAP
        if tasks is None or not is_continued:
            self.watched_since = now
        known = {task.upid for each in self._by_vmid.values() for task in each}
        is_first, self._read_at = self._read_at is None, None if tasks is None else now
        self._by_vmid = defaultdict(list)
        for task in sorted(tasks or (), key=lambda task: task.upid.started_at):
            self._by_vmid[task.upid.vmid or 0].append(task)
        # Each is judged only when new: its migration may leave the list before it does.
        for vmid, its in () if is_first else self._by_vmid.items():
            for upid in (task.upid for task in its if task.upid.type in _POWER):
                if upid not in known and not any(_spans(task, upid) for task in its):
                    self._restarts[vmid] = str(upid)

    def last_restart(self, vmid: int) -> str | None:
        """Name the VM's latest start or stop that was no part of a live migration."""
        return self._restarts.get(vmid)

    def failed_start(self, row: GuestRow, now: float) -> Upid | None:
        """Find the task in which a container failed to start, unless it has started since."""
        its = [t for t in self._by_vmid.get(row.ref.vmid, ()) if not t.running and _starts(t)]
        if not its or its[-1].succeeded:
            return None
        # A row may still be that of before the task.
        has_started_since = row.running and now - row.uptime >= its[-1].upid.started_at
        return None if has_started_since else its[-1].upid


def _spans(task: TaskStatus, other: Upid) -> bool:
    ended = other.started_at if task.ended_at is None else task.ended_at
    return task.upid.type == "qmigrate" and task.upid.started_at <= other.started_at <= ended


def _starts(task: TaskStatus) -> bool:
    if task.upid.type == "vzmigrate":
        return task.succeeded or task.exit_status == "migration problems"
    return task.upid.type == "vzstart" and "already running" not in (task.exit_status or "")
