"""Each fault strikes while the clients work, waits until it has been felt, and is lifted."""

import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from random import Random

import psutil

from chaos import inspection
from chaos.journal import Broken
from chaos.launcher import FREEZING_PATH
from chaos.restoring import restore
from chaos.rig import Rig, frozen, status
from chaos.waiting import wait_for
from placement.simulator import Simulator
from placement.simulator.hooks import Hook
from tests.support.api import Api, at_once
from tests.support.postgres import Postgres

Fault = Callable[[Rig, Random], None]

PROMPT_SECONDS = 10
"""Generous, for a busy machine, yet half of what a writer waits for a lock."""
OUTAGE_SECONDS = 2
WRITES_WITHOUT_PROXMOX = 10
MISHAPS = 5
NEED_ERRANDS = ("fail-tasks", "lose-replies")
_TASKS = (
    *("qmclone", "qmigrate", "vzcreate", "vzmigrate"),
    *(kind + act for kind in ("qm", "vz") for act in ("start", "shutdown", "stop", "destroy")),
)
_WRITE = ("DELETE", inspection.NO_CLAIM)
_READS = [("GET", path) for path in ("/healthz", "/claims", inspection.CANDIDATES[0])]


def kill_worker(rig: Rig, rng: Random) -> None:
    leader = rig.leader()
    _kill(rng.choice([worker for worker in rig.workers() if worker != leader]))


def kill_leader(rig: Rig, rng: Random) -> None:
    _kill(wait_for("a leader", rig.leader))
    wait_for("a new leader", rig.leader)


def kill_everything(rig: Rig, rng: Random) -> None:
    rig.ledger.database.close()  # An open connection would spare SQLite its crash recovery.
    for server in rig.servers:
        server.stop()
    if rig.postgres:
        rig.postgres.stop("immediate")
        rig.postgres.start()
    for server in rig.servers:
        server.launch()
    wait_for("a new leader", rig.leader)


def restart_postgresql(rig: Rig, rng: Random) -> None:
    assert rig.postgres
    rig.postgres.stop(rng.choice(["fast", "immediate"]))
    _expect_prompt_refusals(rig, [_WRITE, *_READS])
    rig.postgres.start()


def freeze_postgresql(rig: Rig, rng: Random) -> None:
    """Its sockets stay open, so only a missing answer shows it."""
    assert rig.postgres
    postmaster = _postmaster(rig.postgres)
    with frozen(postmaster), frozen(*postmaster.children()):
        _expect_prompt_refusals(rig, [_WRITE, *_READS])


def freeze_leader(rig: Rig, rng: Random) -> None:
    """In the middle of a sync round, so that it wakes with something to write."""
    with ExitStack() as asleep:
        # We take the write lock, since on SQLite a leader frozen with it cannot be replaced.
        with _hooked(rig.sim.hang("GET", "/cluster/resources", after=True)), rig.ledger.write():
            sleeper = wait_for("a leader", rig.leader)
            asleep.enter_context(frozen(sleeper))
        farewell = f"[{sleeper.pid} -] Another process has taken the lead."
        farewells, objections = rig.log().count(farewell), rig.objections()
        wait_for("a new leader", lambda: rig.leader() not in (None, sleeper))
        rig.wait_until_well()
    wait_for(
        "the woken leader to try a write",
        lambda: (
            rig.log().count(farewell) > farewells
            or rig.objections() != objections
            or not sleeper.is_running()
        ),
    )


def freeze_writer(rig: Rig, rng: Random) -> None:
    """PostgreSQL takes the lock away from it. SQLite cannot, so other writes must get 503."""

    def stopped() -> list[psutil.Process]:
        return [each for each in rig.workers() if status(each) == psutil.STATUS_STOPPED]

    api = rng.choice(rig.servers).api
    with ThreadPoolExecutor(1) as pool:
        pool.submit(rig.journal.ask, api, "DELETE", FREEZING_PATH)
        with frozen(*wait_for("a worker to freeze", stopped)):
            _expect(rig, api, "GET", "/claims", 200)
            if rig.postgres:
                inspection.write_once(rig)
            else:
                _expect(rig, api, *_WRITE, 503)


def fill_disk(rig: Rig, rng: Random) -> None:
    """The kernel fails every write to a file, logs included, by the servers and by PostgreSQL."""
    parents = [psutil.Process(server.process.pid) for server in rig.servers]
    _limit_files([*parents, *([_postmaster(rig.postgres)] if rig.postgres else [])], "0")
    _expect_prompt_refusals(rig, [_WRITE])
    _limit_files(parents, "unlimited")
    if rig.postgres:
        # It gives up when it cannot write its log, and needs a start, as from its supervisor.
        with suppress(RuntimeError):
            rig.postgres.stop("immediate")
        rig.postgres.start()


def hang_proxmox(rig: Rig, rng: Random) -> None:
    _outlast(rig, lambda sim: sim.hang("*", "*", times=None))


def fail_proxmox(rig: Rig, rng: Random) -> None:
    code = rng.choice([401, 500, 595])
    with rig.farm.failing():
        _outlast(rig, lambda sim: sim.fail("*", "*", code, times=None))


def fail_tasks(rig: Rig, rng: Random) -> None:
    """Proxmox accepts the calls, and the next task of each type fails midway."""
    cluster = rig.farm.cluster
    with rig.farm.failing():
        for type in _TASKS:
            cluster.plan_task(type, error="simulated failure")
        try:
            wait_for(
                "tasks to fail",
                lambda: sum(plan.times == 0 for plan in cluster.tasks.plans) >= MISHAPS,
            )
        finally:
            with cluster.lock:
                cluster.tasks.plans.clear()


def lose_replies(rig: Rig, rng: Random) -> None:
    """Proxmox does what it is asked, but the connection closes, or its proxy says 596."""
    sim = rig.farm.sim
    lose = rng.choice([sim.drop, partial(sim.fail, status=596)])
    with _hooked(hook := lose("[PD]*", "/nodes/*", after=True, times=None)):  # All but GET.
        wait_for("replies to be lost", lambda: hook.hits >= MISHAPS)


FAULTS: dict[str, Fault] = {
    fault.__name__.replace("_", "-"): fault
    for fault in (
        kill_worker,
        kill_leader,
        kill_everything,
        restart_postgresql,
        freeze_postgresql,
        freeze_leader,
        freeze_writer,
        fill_disk,
        hang_proxmox,
        fail_proxmox,
        fail_tasks,
        lose_replies,
        restore,
    )
}


def possible_on(setup: str) -> list[str]:
    return [name for name in FAULTS if setup == "postgresql" or "postgresql" not in name]


def _kill(process: psutil.Process) -> None:
    process.kill()
    wait_for("a killed worker to end", lambda: status(process) == psutil.STATUS_ZOMBIE)


@contextmanager
def _hooked(hook: Hook) -> Iterator[None]:
    try:
        wait_for("a call to Proxmox", lambda: hook.hits)
        yield
    finally:
        hook.remove()


def _outlast(rig: Rig, trouble: Callable[[Simulator], Hook]) -> None:
    """The trouble must show, writes must go on, and no guest may be taken for gone."""
    with _hooked(trouble(rig.sim)), _hooked(trouble(rig.farm.sim)):
        wait_for(
            "the cluster's trouble to show",
            lambda: rig.cluster_health(rig.servers[0]).get("state") in ("failing", "stale"),
        )
        rig.wait_for_writes(WRITES_WITHOUT_PROXMOX)
        inspection.audit_ledger(rig)


def _expect(rig: Rig, api: Api, method: str, path: str, wanted: int) -> None:
    answer = rig.journal.ask(api, method, path)
    if (got := answer.status if answer else "no answer") != wanted:
        rig.journal.report(Broken.ANSWER, f"{method} {path} got {got}, not {wanted}.")


def _expect_prompt_refusals(rig: Rig, requests: Sequence[tuple[str, str]]) -> None:
    def expect(api: Api, method: str, path: str) -> None:
        began = time.monotonic()
        _expect(rig, api, method, path, 503)
        rig.journal.outage_seconds.append(seconds := time.monotonic() - began)
        if seconds > PROMPT_SECONDS:
            rig.journal.report(Broken.ANSWER, f"{method} {path} took {seconds:.0f} s to fail.")

    every = [(server.api, *request) for server in rig.servers for request in requests]
    at_once(lambda each: expect(*each), every)
    time.sleep(OUTAGE_SECONDS)


def _postmaster(postgres: Postgres) -> psutil.Process:
    return psutil.Process(int((postgres.folder / "data/postmaster.pid").read_text().split()[0]))


def _limit_files(parents: Sequence[psutil.Process], size: str) -> None:
    """Parents come first, so that a child born meanwhile inherits the limit."""

    def limit(process: psutil.Process) -> None:
        command = ["prlimit", f"--pid={process.pid}", f"--fsize={size}:"]
        # As its own user, which takes no privilege.
        done = subprocess.run(command, user=process.uids().real, capture_output=True, text=True)
        if done.returncode and status(process) != psutil.STATUS_ZOMBIE:
            raise RuntimeError(f"prlimit failed: {done.stderr}")

    for parent in parents:
        limit(parent)
        with suppress(psutil.NoSuchProcess):
            for child in parent.children():
                with suppress(psutil.NoSuchProcess):
                    limit(child)
