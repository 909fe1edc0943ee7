"""What decides whether a node may go down: the votes for quorum, and the health of Ceph."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from placement.proxmox import values

NO_CEPH = re.compile("binary not installed|not initialized")
_FLAG_CHECKS = {
    "OSDMAP_FLAGS": ("summary", re.compile(r"noout flag\(s\) set")),
    "OSD_FLAGS": ("detail", re.compile(r".* has flags noout")),
}


@dataclass(frozen=True, slots=True)
class QDevice:
    connected: bool
    last_man_standing: bool
    """It then has one vote fewer than there are nodes. Otherwise it has one."""


@dataclass(frozen=True, slots=True)
class Votes:
    nodes: Mapping[str, int]
    qdevice: QDevice | None

    @property
    def needed(self) -> int:
        return (sum(self.nodes.values()) + self._of_qdevice) // 2 + 1

    def cast(self, online: Collection[str], *, with_qdevice: bool = False) -> int:
        """Count the votes of these nodes, and of a QDevice that is connected or supposed to be."""
        has_qdevice = with_qdevice or (self.qdevice and self.qdevice.connected)
        own = sum(votes for node, votes in self.nodes.items() if node in online)
        return own + (self._of_qdevice if has_qdevice else 0)

    @property
    def _of_qdevice(self) -> int:
        if self.qdevice is None:
            return 0
        return len(self.nodes) - 1 if self.qdevice.last_man_standing else 1


def parse_votes(nodes: object, qdevice: object) -> Votes:
    votes = {
        values.text(row.get("node"), "node"): values.integer(row.get("quorum_votes"), "votes")
        for row in values.records(nodes, "the cluster's nodes")
    }
    if not (device := values.record(qdevice, "the QDevice")):
        return Votes(votes, None)
    return Votes(
        votes, QDevice(device.get("State") == "Connected", device.get("Algorithm") == "LMS")
    )


def parse_ceph_trouble(data: object) -> str | None:
    """Say what is wrong with Ceph. A warning only about `noout` is the operator's own doing."""
    health = values.record(values.record(data, "Ceph's status").get("health"), "health")
    status = values.text(health.get("status"), "Ceph's health")
    listed = values.record(health.get("checks") or {}, "checks")
    checks = {name: values.record(check, name) for name, check in listed.items()}
    others = [n for n, check in checks.items() if not (check.get("muted") or _is_noout(n, check))]
    if status == "HEALTH_OK" or (status == "HEALTH_WARN" and checks and not others):
        return None
    told = (text for name in others for text in _messages(checks[name], "summary") or [name])
    return f"{status}: {'; '.join(told) or 'it names no cause'}"


def _is_noout(name: str, check: Mapping[str, object]) -> bool:
    if name not in _FLAG_CHECKS:
        return False
    part, wording = _FLAG_CHECKS[name]
    messages = _messages(check, part)
    return bool(messages) and all(map(wording.fullmatch, messages))


def _messages(check: Mapping[str, object], part: str) -> list[str]:
    found = check.get(part) or []
    rows = values.records(found if isinstance(found, list) else [found], part)
    return [values.text(row.get("message"), "message") for row in rows]
