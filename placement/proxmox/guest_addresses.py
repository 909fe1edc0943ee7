"""Asks running guests for their addresses, in rotation.

These calls go around the reader's lanes, so that a silent agent never makes its node look hung.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from placement.proxmox.addresses import Address, parse_interfaces
from placement.proxmox.connection import Connection
from placement.proxmox.errors import ProxmoxError
from placement.proxmox.paths import guest_path
from placement.proxmox.reader import Reader
from placement.proxmox.resources import GuestRow

_ANSWER_WITHIN = 4.0  # Proxmox gives up on an agent after 3 s.
_FIRST_PASS = 30.0  # Seconds of a round, while IP pools wait for the answers.
_AT_ONCE = 2  # On one node. Each call takes one of its three privileged workers.
_SILENCE_BACK_OFF = 5
_PATHS = {"qemu": "agent/network-get-interfaces", "lxc": "interfaces"}


@dataclass(slots=True)
class _Report:
    row: GuestRow
    addresses: frozenset[Address] | None = None
    asked_at: float | None = None
    silent: bool = False


class GuestAddresses:
    def __init__(
        self, connection: Connection, reader: Reader, deadline: float, rotation: int, max_age: float
    ) -> None:
        self._connection, self._reader = connection, reader
        self._deadline, self._rotation = min(deadline, _ANSWER_WITHIN), rotation
        self._max_age = max_age
        self._reports: dict[int, _Report] = {}

    def of(self, vmid: int) -> frozenset[Address] | None:
        """Return a guest's last answer, which still stands while it is stopped or silent."""
        return self._reports[vmid].addresses if vmid in self._reports else None

    def keep_only(self, vmids: Collection[int]) -> None:
        self._reports = {vmid: each for vmid, each in self._reports.items() if vmid in vmids}

    def ask(self, rows: Iterable[GuestRow], now: float, *, patient: bool) -> set[str]:
        """Ask those of these guests that are due. Returns the nodes where some were never asked."""
        reports = [self._follow(row) for row in rows]
        new = [each for each in reports if each.asked_at is None]
        new.sort(key=lambda each: each.row.ref.kind == "qemu")  # A container always answers.
        old = [each for each in reports if self._is_old(each, now)]
        old.sort(key=lambda each: each.asked_at or 0)
        by_node: dict[str, list[_Report]] = defaultdict(list)
        for report in (*new, *old[: self._rotation]):
            by_node[report.row.ref.node].append(report)
        queues = [each[n::_AT_ONCE] for each in by_node.values() for n in range(_AT_ONCE)]
        until = time.monotonic() + (_FIRST_PASS if patient and new else self._deadline)
        self._reader.each(lambda queue: self._ask_in_turn(queue, now, until), queues)
        return {each.row.ref.node for each in new if each.asked_at is None}

    def _follow(self, row: GuestRow) -> _Report:
        report = self._reports.setdefault(row.ref.vmid, _Report(row))
        if row.uptime < report.row.uptime:
            report.asked_at = None
        report.row = row
        return report

    def _is_old(self, report: _Report, now: float) -> bool:
        max_age = self._max_age * (_SILENCE_BACK_OFF if report.silent else 1)
        return report.asked_at is not None and not 0 <= now - report.asked_at < max_age

    def _ask_in_turn(self, queue: Sequence[_Report], now: float, until: float) -> None:
        for report in queue:
            if time.monotonic() > until:
                return
            ref, found = report.row.ref, None
            try:
                path = f"{guest_path(ref)}/{_PATHS[ref.kind]}"
                found = parse_interfaces(self._connection.read_by(self._deadline, path))
            except ProxmoxError:
                # One silence earns no back-off, since the guest may be booting.
                report.silent = report.asked_at is not None
            else:
                report.silent = False
            report.asked_at = now
            report.addresses = report.addresses if found is None else found
