"""Moving a guest to another node."""

import time
from collections.abc import Generator
from dataclasses import replace

from . import power
from .configs import new_volume
from .errors import ApiError
from .migration_checks import Move, check_preparation, check_volumes
from .model import Guest
from .starting import check_start, survives_on
from .state import State
from .tasks import EARLY, END, MAIN, Steps, Task


def relocate(state: State, guest: Guest, move: Move) -> None:
    """Put a guest and its local volumes on the target, without any check."""
    for key, disk in guest.disks.items():
        source = disk.storage
        if source and disk.owned and state.is_local(source) and move.storage_for(source) != source:
            moved = new_volume(state, guest, move.storage_for(source), disk)
            if disk.size is None:
                guest.unused_sizes[moved.volid] = guest.size_of(disk)
            guest.config[key] = str(moved)
            for config in guest.snapshots.values():
                for name, value in config.items():
                    if str(value).partition(",")[0] == disk.volid:
                        config[name] = value.replace(disk.volid, moved.volid)
    if job := guest.replication.pop(move.target, None):  # The source keeps its copy.
        guest.replication[guest.node] = job | {"last_sync": int(state.clock())}
    guest.node = move.target
    guest.process = replace(guest.process, began=state.clock())


def start_migration(state: State, guest: Guest, move: Move, user: str) -> Task:
    return state.tasks.start(
        guest.node,
        guest.task_type("migrate"),
        guest.vmid,
        user,
        lambda task: _Migration(state, guest, move, task).run(),
    )


class _Migration:
    def __init__(self, state: State, guest: Guest, move: Move, task: Task) -> None:
        self.state, self.guest, self.move, self.task = state, guest, move, task
        self.restarting = guest.running and not guest.is_vm

    def run(self) -> Steps:
        """Do the task's work. However it fails, only the log has the cause."""
        guest, task = self.guest, self.task
        # A container has no lock yet while it shuts down for an earlier migration.
        others = self.state.tasks.running.keys() - {task}
        if any((other.type, other.id) == (task.type, task.id) for other in others):
            path = f"/var/lock/pve-manager/pve-migrate-{guest.vmid}"
            raise ApiError(f"can't lock file '{path}' - got timeout")
        try:
            guest.check_unlocked()
            self.state.check_online(self.move.target)
            check_preparation(self.state, guest, self.move)
            smooth = yield from self._transfer()
        except ApiError as error:
            self._log(f"ERROR: migration aborted {self._duration()}: {error.message}")
            raise ApiError("migration aborted") from error
        if not smooth:
            self._log(f"ERROR: migration finished with problems {self._duration()}")
            raise ApiError("migration problems")
        self._log(f"migration finished successfully {self._duration()}")

    def _transfer(self) -> Generator[float, None, bool]:
        """Move the guest, and say if that went without problems."""
        state, guest, target = self.state, self.guest, self.state.nodes[self.move.target]
        guest.bound_for = target.name
        if self.restarting:
            self._log(f"shutdown CT {guest.vmid}")
            guest.set_running(False)
            yield EARLY
        guest.config["lock"] = "migrate"
        where = f"'{target.name}' ({target.address.partition('/')[0]})"
        self._log(f"starting migration of {guest.noun} {guest.vmid} to node {where}")
        try:
            check_volumes(state, guest, self.move, self._log)
            if guest.running and not self._start_receiver():
                self._release()
                return False
            yield MAIN
            state.check_online(target.name)
        except ApiError as error:
            self._log(f"ERROR: {error.message}")
            self._log("aborting phase 1 - cleanup resources")
            self._release()
            if self.restarting:
                self._log("start container on source node")
                state.boot(guest)
            raise
        relocate(state, guest, self.move)
        yield END
        self._release()
        if guest.running and not survives_on(guest, target):
            guest.crashed = True
            guest.set_running(False)
        return not self.restarting or self._restart()

    def _start_receiver(self) -> bool:
        """Start the QEMU process on the target that a live migration fills."""
        state, guest, target = self.state, self.guest, self.move.target
        arriving = replace(guest, config=dict(guest.config), snapshots={}, replication={})
        arriving.unused_sizes = {}
        relocate(state, arriving, self.move)

        def receive(task: Task) -> Steps:
            with power.logging_cause(task):
                check_start(state, arriving, state.nodes[target], incoming=True)
            yield MAIN

        self._log(f"starting VM {guest.vmid} on remote node '{target}'")
        started = state.tasks.start(target, "qmstart", guest.vmid, "root@pam", receive)
        if started.plan.error and started.exitstatus is None:
            state.tasks.step(started)
        if started.exitstatus is None:
            return True
        for line in started.log:
            self._log(f"[{target}] {line.removeprefix('TASK ERROR: ')}")
        self._log("ERROR: online migrate failure - remote command failed with exit code 255")
        self._log("aborting phase 2 - cleanup resources")
        return False

    def _restart(self) -> bool:
        self._log("start container on target node")
        started = power.start(self.state, self.guest, "root@pam", at_once=True)
        if not started.succeeded:
            self.task.log += [line.removeprefix("TASK ERROR: ") for line in started.log]
            command = f"/usr/bin/ssh root@{self.move.target} pct start {self.guest.vmid}"
            self._log(f"ERROR: command '{command}' failed: exit code 255")
        return started.succeeded

    def _release(self) -> None:
        self.guest.config.pop("lock", None)
        self.guest.bound_for = None

    def _log(self, line: str) -> None:
        now = time.gmtime(self.state.clock())
        self.task.log.append(f"{time.strftime('%Y-%m-%d %H:%M:%S', now)} {line}")

    def _duration(self) -> str:
        spent = time.gmtime(max(self.state.clock() - self.task.started, 0))
        return time.strftime("(duration %H:%M:%S)", spent)
