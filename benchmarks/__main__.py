"""Each benchmark starts its own servers and databases, and prints a Markdown table."""

import random
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from functools import partial
from itertools import chain
from pathlib import Path

import click

from benchmarks import (
    failover,
    fairness,
    peer,
    preemption,
    quality,
    rebalance,
    replanning,
    rules,
    simulated,
    storm,
    sync_cost,
    traffic,
)
from benchmarks.traffic import GUESTS_PER_NODE, QUERIES, Target, build_cluster, latencies
from placement.scheduler.strategies import STRATEGIES
from tests.support.postgres import Postgres
from tests.support.server import Server, wait_until

SEED = 1


class Rig:
    """Throwaway servers, with two workers each, on databases that commit durably."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._postgres = stack, None

    def database(self, backend: str = "PostgreSQL") -> str:
        if backend == "SQLite":
            return f"sqlite:///{self.folder()}/placement.db"
        self._postgres = self._postgres or self._stack.enter_context(Postgres(durable=True))
        return self._postgres.new_database()

    def ours(self, backend: str = "PostgreSQL", **settings: object) -> tuple[Server, Target]:
        """With a stored token, which costs a look-up on every request, as users' tokens do."""
        server = self._stack.enter_context(Server(self.folder(), self.database(backend), settings))
        token = server.command("tokens", "create", "bench", "--role", "admin").stdout.strip()
        return server, Target(server.url, token)

    def theirs(self) -> Target:
        return self._stack.enter_context(peer.serving(self.folder(), self.database()))

    def folder(self) -> Path:
        return Path(
            self._stack.enter_context(tempfile.TemporaryDirectory(prefix="placement-bench-"))
        )


@contextmanager
def rig() -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(stack)


def show(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain((header, ["---"] * len(header)), rows):
        cells = (f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in row)
        click.echo(f"| {' | '.join(cells)} |")
    click.echo()


@click.group(chain=True, invoke_without_command=True)
@click.pass_context
def main(context: click.Context) -> None:
    """Run the named benchmarks, or all of them."""
    if context.invoked_subcommand is None:
        for command in main.commands.values():
            context.invoke(command)


@main.command()
@click.option("--nodes", default=1000, type=click.IntRange(40), show_default=True)
@click.option("--rounds", default=31, type=click.IntRange(1), show_default=True)
def latency(nodes: int, rounds: int) -> None:
    """Single requests, against OpenStack Placement."""
    with rig() as servers:
        targets = [servers.theirs(), servers.ours()[1]]
        for target in targets:
            build_cluster(target, nodes, SEED)
        theirs, ours = latencies(targets, QUERIES, rounds, SEED)
        cold = traffic.floors(targets[1], rounds, rival=targets[0])
        warm = traffic.floors(targets[1], 10 * rounds)
    rows = [(name, theirs[name], ours[name], theirs[name] / ours[name]) for name in ours]
    show(("Request", "Placement, ms", "pve-placement, ms", "Times faster"), rows)
    show(("Floor", "Taking turns, ms", "Back to back, ms"), [(n, cold[n], warm[n]) for n in cold])


@main.command("storm")
@click.option("--nodes", default=100, type=click.IntRange(1), show_default=True)
@click.option("--guests", default=1000, type=click.IntRange(1), show_default=True)
@click.option("--clients", default=32, type=click.IntRange(1), show_default=True)
@click.option("--repeats", default=5, type=click.IntRange(1), show_default=True)
def run_storm(nodes: int, guests: int, clients: int, repeats: int) -> None:
    """Parallel requesters that all pack, against OpenStack Placement."""
    floors: dict[str, list[float]] = {name: [] for name in traffic.FLOORS}

    def plain(place: storm.Placer, serve: Callable[[Rig], Target]) -> dict[str, float]:
        with rig() as servers:
            build_cluster(target := serve(servers), nodes, SEED)
            found = storm.storm(target, place, guests, clients, SEED)
            for name, request in traffic.FLOORS.items() if place is storm.by_claim else ():
                floors[name].append(storm.rate(target, request, guests, clients))
            return found

    def synced() -> dict[str, float]:
        with simulated.cluster(nodes, GUESTS_PER_NODE * nodes) as cluster, rig() as servers:
            pools = {"prod": {"network": "10.0.0.0/8"}}
            _, target = servers.ours(cluster=[cluster], ip_pools=pools)
            wait_until(lambda: target.call("GET", "/healthz")["clusters"]["lab"]["state"] == "ok")
            place = partial(storm.by_claim, ip_pool="prod")
            return storm.storm(target, place, guests, clients, SEED)

    def ours(servers: Rig) -> Target:
        return servers.ours()[1]

    # Ours take seconds and Placement's over a minute, so several of ours stand on both sides of it.
    short = [
        ("pve-placement, claims", partial(plain, storm.by_claim, ours)),
        ("pve-placement, synced claims", synced),
    ]
    long = [
        ("Placement", partial(plain, storm.by_candidates, Rig.theirs)),
        ("pve-placement, list then allocate", partial(plain, storm.by_candidates, ours)),
    ]
    runs: dict[str, list[dict[str, float]]] = {name: [] for name, _ in (*long, *short)}
    for name, run in short * (repeats // 2) + long + short * (repeats - repeats // 2):
        runs[name].append(run())
    summaries = {name: storm.summary(each) for name, each in runs.items()}
    show(("", *summaries["Placement"]), [(name, *s.values()) for name, s in summaries.items()])
    show(("Floor", "Requests a second"), [(n, statistics.median(r)) for n, r in floors.items()])


@main.command()
@click.option("--nodes", default=1000, type=click.IntRange(40), show_default=True)
@click.option("--rounds", default=31, type=click.IntRange(1), show_default=True)
def scale(nodes: int, rounds: int) -> None:
    """The same requests on ten times the nodes, and a worker's memory and start there."""
    queries = {f"best 10, {name}": f"&limit=10&strategy={name}" for name in STRATEGIES}
    queries["all candidates"] = ""
    for backend in ("PostgreSQL", "SQLite"):
        with rig() as servers:
            (_, few), (large, many) = servers.ours(backend), servers.ours(backend)
            build_cluster(few, nodes, SEED)
            build_cluster(many, 10 * nodes, SEED)
            small, big = latencies([few, many], queries, rounds, SEED)
            megabytes, seconds = _peak_worker_memory(large), _seconds_to_ready(large, many)
        rows = [(name, small[name], big[name], big[name] / small[name]) for name in small]
        show((backend, f"{nodes:,} nodes, ms", f"{10 * nodes:,} nodes, ms", "Growth"), rows)
        click.echo(
            f"Worker's peak: {megabytes:.0f} MB. From launch to candidates: {seconds:.1f} s.\n"
        )


@main.command()
def devices() -> None:
    """Device groups on ten nodes with eight one-unit devices each."""
    rng, rows = random.Random(SEED), []
    with rig() as servers:
        _, target = servers.ours()
        for index in range(10):
            node = traffic.new_id(rng)
            traffic.add_provider(target, node, f"pve{index}", {"VCPU": {"total": 64}})
            for device in range(8):
                name, inventory = f"pve{index}-gpu{device}", {"VGPU": {"total": 1}}
                traffic.add_provider(target, traffic.new_id(rng), name, inventory, node)
        for count, limit in ((6, "&limit=10"), (9, "&limit=10"), (6, "")):
            groups = "".join(f"&resources{number + 1}=VGPU:1" for number in range(count))
            path = f"/allocation_candidates?resources=VCPU:1{groups}&group_policy=none{limit}"
            runs = [target.timed("GET", path) for _ in range(5)]
            found = len(runs[0][1]["allocation_requests"])
            rows.append(
                (count, limit[1:] or "none", found, statistics.median(ms for ms, _ in runs))
            )
    show(("Groups", "Limit", "Candidates", "ms"), rows)


@main.command()
@click.option("--nodes", default=50, type=click.IntRange(1), show_default=True)
@click.option("--guests", default=5000, type=click.IntRange(1), show_default=True)
@click.option("--latency-ms", default=20, show_default=True, help="Of each call to Proxmox.")
def sync(nodes: int, guests: int, latency_ms: int) -> None:
    """A first import and a quiet round, on SQLite."""
    with rig() as servers:
        figures = sync_cost.measure(servers.folder(), nodes, guests, latency_ms / 1000)
    show(list(figures), [list(figures.values())])


@main.command()
@click.option("--count", default=500, type=click.IntRange(1), show_default=True)
def reservations(count: int) -> None:
    """Other claims, while reservations are moved off a cordoned node."""
    results = {}
    for backend in ("PostgreSQL", "SQLite"):
        with simulated.cluster(8, 0) as cluster, rig() as servers:
            _, target = servers.ours(backend, cluster=[cluster])
            health = partial(target.call, "GET", "/healthz")
            wait_until(lambda health=health: health()["clusters"]["lab"]["state"] == "ok")
            results[backend] = replanning.measure(target, count)
    show(("", *results["SQLite"]), [(name, *each.values()) for name, each in results.items()])


@main.command()
def preempt() -> None:
    """A dry run that would evict 12, and 120, of 2,048 small guests."""
    with simulated.cluster(1, 0) as cluster, rig() as servers:
        _, target = servers.ours(cluster=[cluster | {"allow_destroy": True}])
        wait_until(lambda: target.call("GET", "/healthz")["clusters"]["lab"]["state"] == "ok")
        figures = preemption.measure(target, (12, 120))
    show(list(figures), [list(figures.values())])


@main.command("failover")
@click.option("--seeds", default=30, type=click.IntRange(1), show_default=True)
def run_failover(seeds: int) -> None:
    """Who says yes to a node's loss, beside Ganeti and brute force."""
    header = "Clusters", "Ganeti's yes", "Our yes", "Only Ganeti's", "False yes", "False no"
    show(header, failover.verdicts(seeds))


@main.command()
@click.option("--seeds", default=4, type=click.IntRange(1), show_default=True)
def capacity(seeds: int) -> None:
    """How many more guests fit with a node to spare, beside Ganeti."""
    header = "Seed", "Ganeti fits", "We fit", "Ganeti, s", "Ours, ms", "Times faster"
    show(header, failover.counts(seeds))


@main.command()
def admission() -> None:
    """Both answers, and claims with admission control, on 50 nodes."""
    with rig() as servers:
        few, many = (failover.at_size(guests, servers.database()) for guests in (500, 5000))
    show(("", "500 guests", "5,000 guests"), [(name, few[name], many[name]) for name in few])


@main.command("rebalance")
@click.option("--seeds", default=30, type=click.IntRange(1), show_default=True)
@click.option("--large/--no-large", default=True, help="Also on 50 nodes with 5,000 guests.")
def run_rebalance(seeds: int, large: bool) -> None:
    """Ten moves on lopsided clusters, beside Ganeti and a greedy search."""
    runs = list(rebalance.compared(seeds))
    figures = "Peak, %", "Spread, points", "Moved, GiB", "Time, ms"
    columns = {who: zip(*(astuple(run[who]) for run in runs), strict=True) for who in runs[0]}
    means = [(who, *map(statistics.mean, each)) for who, each in columns.items()]
    show((f"Mean of {seeds} clusters", *figures), means)
    rows = []
    for who, most in (("`hbal`", 0), ("Greedy", rebalance.BEHIND_GREEDY)):
        gaps = [run["Ours"].peak - run[who].peak for run in runs]
        rows.append((who, min(gaps), max(gaps), most, sum(gap > most for gap in gaps)))
    show(("Our peak less that of", "Best", "Worst", "Target", "Clusters that miss it"), rows)
    if large:
        with rig() as servers:
            found = [(name, *astuple(each)) for name, each in rebalance.at_size(servers.database())]
        show(("50 nodes, 5,000 guests", *figures), found)


@main.command("fairness")
@click.option("--nodes", default=1000, type=click.IntRange(100), show_default=True)
@click.option("--claims", default=20_000, type=click.IntRange(0), show_default=True)
def run_fairness(nodes: int, claims: int) -> None:
    """A bystander's slowest claim, while others do heavy work."""
    synced = 20
    with (
        simulated.cluster(synced, 10 * synced, crowd=500) as lab,
        simulated.cluster(50, 5000, name="new") as new,
        rig() as servers,
    ):
        server, admin = servers.ours(quotas=fairness.QUOTAS)
        build_cluster(admin, nodes - synced, SEED, guests=0)
        lab |= {"allow_migrate": True, "allow_destroy": True}
        trial = fairness.Trial(server, admin, lab, new)
        trial.fill(claims)
        header = "Beside", "For, s", "Requests", "Failed", "Slowest, ms", "Times the median"
        try:
            show(header, trial.rows())
        finally:
            trial.notes["A worker's peak memory"] = f"{_peak_worker_memory(server):.0f} MB"
            show(("", "Measured"), trial.notes.items())


@main.command("rules")
def run_rules() -> None:
    """A quiet round of sync and a claim, with 200 rules on 5,000 guests and without."""
    with rig() as servers:
        rows = list(rules.measure((servers.database(), servers.database())))
    show(("", "Without rules, ms", "With them, ms", "Times as long"), rows)


@main.command("quality")
@click.option("--seeds", default=50, type=click.IntRange(1), show_default=True)
def run_quality(seeds: int) -> None:
    """How well each strategy places a stream of arrivals and departures."""
    header = (
        "Strategy",
        "Admitted before the first refusal",
        "Peak node load, %",
        "Large placeable",
    )
    show(header, [(f"`{name}`", *quality.measure(name, seeds)) for name in quality.CHOOSERS])


def _peak_worker_memory(server: Server) -> float:
    pid = server.process.pid
    workers = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    statuses = "".join(Path(f"/proc/{worker}/status").read_text() for worker in workers)
    return max(map(int, re.findall(r"VmHWM:\s+(\d+)", statuses))) * 1024 / 1e6


def _seconds_to_ready(server: Server, target: Target) -> float:
    server.stop()
    start = time.perf_counter()
    server.launch()
    server.wait_ready()
    target.again().call("GET", traffic.candidates_path(traffic.FLAVORS[0], "&limit=10"))
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
