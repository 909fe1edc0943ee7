"""Worker tasks in simulated time.

A task's work is a generator. Each `yield` names the share of the task's duration at which it goes
on, so a test can stop the world between any two steps.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from .errors import ApiError

Steps = Generator[float, None, None]
Work = Callable[["Task"], Steps]

EARLY = 0.1
MAIN = 0.9  # the long wait, and where a planned failure strikes
END = 1.0
HA_ROUND_SECONDS = 10


@dataclass
class Plan:
    """What a test has in store for coming tasks whose type is `type`."""

    type: str
    error: str | None = None
    warnings: int = 0
    before: Callable[[], object] | None = None
    times: int | None = 1
    vmid: int | None = None
    """Only this guest's tasks."""


@dataclass(eq=False)
class Task:
    node: str
    type: str
    id: str
    user: str
    pid: int
    started: float
    plan: Plan
    log: list[str] = field(default_factory=list)
    exitstatus: str | None = None
    ended: float | None = None
    resumes_at: float = 0
    stepping: bool = False

    @property
    def succeeded(self) -> bool:
        return (self.exitstatus or "").startswith(("OK", "WARNINGS"))

    @property
    def upid(self) -> str:
        numbers = f"{self.pid:08X}:{self.pid:08X}:{int(self.started):08X}"
        return f"UPID:{self.node}:{numbers}:{self.type}:{self.id}:{self.user}:"


class Tasks:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.by_upid: dict[str, Task] = {}
        self.running: dict[Task, Steps] = {}
        self.plans: list[Plan] = []
        self._clock = clock
        self._ha_requests: list[tuple[float, Callable[[], object]]] = []

    def start(self, node: str, type: str, vmid: int, user: str, work: Work) -> Task:
        pid = 1000 + len(self.by_upid)
        task = Task(node, type, str(vmid), user, pid, self._clock(), self._take_plan(type, vmid))
        self.by_upid[task.upid] = task
        if task.plan.before:
            task.plan.before()
        self.running[task] = work(task)
        self.step(task)
        return task

    def run(self, node: str, type: str, vmid: int, user: str, work: Work) -> Task:
        """Take a task from start to end, as one does that another task waits for."""
        task = self.start(node, type, vmid, user, work)
        while task in self.running:
            self.step(task)
        return task

    @property
    def ha_has_requests(self) -> bool:
        return bool(self._ha_requests)

    def ask_ha_manager(self, request: Callable[[], object]) -> None:
        self._ha_requests.append((self._clock() + HA_ROUND_SECONDS, request))

    def run_ha_manager(self, until: float) -> None:
        while self._ha_requests and self._ha_requests[0][0] <= until:
            self._ha_requests.pop(0)[1]()

    def run_due(self, duration: float) -> None:
        now = self._clock()
        while due := [
            task
            for task in self.running
            if not task.stepping  # a plan's `before` can bring us here from inside a step
            if not duration or task.started + task.resumes_at * duration <= now
        ]:
            self.step(min(due, key=lambda task: task.started + task.resumes_at * duration))

    def step(self, task: Task) -> None:
        steps = self.running[task]
        task.stepping = True
        try:
            if task.resumes_at == MAIN and task.plan.error:
                task.resumes_at = steps.throw(ApiError(task.plan.error))
            else:
                task.resumes_at = next(steps)
        except StopIteration:
            warnings = task.plan.warnings
            self._end(task, f"WARNINGS: {warnings}" if warnings else "OK")
            task.log.append(f"TASK {task.exitstatus}")
        except ApiError as error:
            self._end(task, error.message)
            task.log.append(f"TASK ERROR: {error.message}")
        task.stepping = False

    def kill_on(self, node: str) -> None:
        """End a node's tasks without cleaning up, so that their locks stay."""
        for task in [task for task in self.running if task.node == node]:
            self._end(task, "unexpected status")

    def _end(self, task: Task, exitstatus: str) -> None:
        del self.running[task]
        task.exitstatus, task.ended = exitstatus, self._clock()

    def _take_plan(self, type: str, vmid: int) -> Plan:
        for plan in self.plans:
            if plan.type == type and plan.vmid in (None, vmid) and plan.times != 0:
                if plan.times is not None:
                    plan.times -= 1
                return plan
        return Plan(type)
