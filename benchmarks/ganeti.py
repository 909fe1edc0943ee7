"""Ganeti's htools, which our planners are compared with.

A cluster is `{"nodes": {name: {"memory_mb", "cpus"}}, "guests": [{"node", "memory_mb", "cpus"}]}`,
all on shared storage. Debian's package is only unpacked: installing it would set up a cluster node.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.traffic import Json

CPU_RATIO = 4.0
_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pve-placement-ganeti"
_GROUP = "00000000-0000-0000-0000-000000000001"
_NO_RESERVE = "--static-kvm-node-memory=0"


def survives(cluster: Json) -> bool:
    """Ask `hcheck`. It packs greedily, so its no can be false."""
    with _saved(cluster) as file:
        return (
            _values("hcheck", "-t", file, "--no-simulation")["HCHECK_INIT_CLUSTER_GN1_FAIL"] == "0"
        )


def fits_surviving(cluster: Json, shape: Json, timeout: float) -> tuple[int | None, float]:
    """Ask `hspace` how many more fit with a node to spare, and time it. None if it timed out."""
    size = f"1024,{shape['memory_mb']},{shape['cpus']}"
    asked = _NO_RESERVE, "--disk-template=rbd", f"--standard-alloc={size}", f"--tiered-alloc={size}"
    with _saved(cluster) as file:
        _programs()
        began = time.perf_counter()
        try:
            found = int(
                _values("hspace", "-t", file, *asked, timeout=timeout)["HTS_ALLOC_INSTANCES"]
            )
        except subprocess.TimeoutExpired:
            found = None
        return found, time.perf_counter() - began


def balanced(cluster: Json, max_moves: int) -> list[str]:
    """Ask `hbal` for each guest's node after so many moves."""
    with _saved(cluster) as file:
        _run(
            "hbal", "-t", file, _NO_RESERVE, f"--max-length={max_moves}", "-S", file
        ).check_returncode()
        guests = Path(f"{file}.balanced").read_text().split("\n\n")[2].splitlines()
    nodes = {row[0]: row[6] for row in (line.split("|") for line in guests)}
    return [nodes[f"g{index}"] for index in range(len(cluster["guests"]))]


def _programs() -> Path:
    if not any(_HOME.glob("usr/lib/ganeti/*/usr/bin")):
        _HOME.mkdir(parents=True, exist_ok=True)
        for command in (["update"], ["download", "ganeti-htools-3.0", "libpcre3"]):
            subprocess.run(["apt-get", "-qq", *command], cwd=_HOME, check=True, capture_output=True)
        for package in _HOME.glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, _HOME], check=True)
    return max(_HOME.glob("usr/lib/ganeti/*/usr/bin"))


def _run(name: str, *args: str, timeout: float | None = None) -> subprocess.CompletedProcess[str]:
    program, libraries = _programs() / name, ":".join(map(str, _HOME.glob("lib/*-linux-gnu")))
    env = {**os.environ, "LD_LIBRARY_PATH": libraries}
    return subprocess.run(
        [program, *args], text=True, capture_output=True, env=env, timeout=timeout, check=False
    )


def _values(name: str, *args: str, timeout: float | None = None) -> dict[str, str]:
    done = _run(name, "--machine-readable", *args, timeout=timeout)
    pairs = [line.split("=", 1) for line in done.stdout.splitlines() if "=" in line]
    if not pairs:
        raise SystemExit(f"{name}: {done.stderr.strip()}")
    return {key: value.strip("'") for key, value in pairs}


@contextmanager
def _saved(cluster: Json) -> Iterator[str]:
    """Write the cluster in htools' text format."""
    nodes = []
    for index, (name, node) in enumerate(cluster["nodes"].items()):
        used = sum(guest["memory_mb"] for guest in cluster["guests"] if guest["node"] == name)
        memory = f"{node['memory_mb']}|0|{node['memory_mb'] - used}"
        role = "N" if index else "M"
        nodes.append(
            f"{name}|{memory}|999999999|999999999|{node['cpus']}|{role}|{_GROUP}|999999||N|999999|0|1.0"
        )
    guests = [
        f"g{index}|{guest['memory_mb']}|1024|{guest['cpus']}|running|Y|{guest['node']}||rbd||1|-|N"
        for index, guest in enumerate(cluster["guests"])
    ]
    policy = f"128,1,1024,1,1,1|1,1,1,1,0,1;99999999,9999,99999999,16,8,12|rbd|{CPU_RATIO}|999999.0"
    sections = [
        [f"default|{_GROUP}|preferred||"],
        nodes,
        guests,
        [],
        [f"|{policy}", f"default|{policy}"],
    ]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "cluster")
        file.write_text("\n".join("".join(f"{line}\n" for line in each) for each in sections))
        yield str(file)
