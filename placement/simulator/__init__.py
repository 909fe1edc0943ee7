"""A Proxmox VE API server over an in-memory cluster, for the demo and the tests.

    cluster = Cluster(name="lab", version=9, standalone=False, clock=time.time)
    cluster.add_node("pve1", cpus=16, memory_gb=64, disk_gb=1000)
    cluster.add_storage("ceph", size_gb=10000, shared=True)
    cluster.add_guest(100, "pve1", name="web", cores=2, memory_mb=4096, disk_gb=20)
    with Simulator(cluster) as sim:     # sim.url, sim.urls, sim.ca_file, sim.token
        sim.client().nodes("pve1").qemu(100).config.get()
        sim.requests[-1]                # method, path, params, status, reason, reply

The truth is in `cluster.nodes`, `.storages` and `.guests`, whose fields can be assigned:
`nodes["pve1"].loadavg`, `.maintenance`, `storages["ceph"].drift_mb`, `.inactive_on`,
`guests[100].ignores_shutdown`, and `cluster.quorate` and `.next_id_range`. Hold `cluster.lock` to
make several changes appear at once.

Outside events: `add_guest`, `configure_guest`, `start_guest`, `stop_guest`, `move_guest` (at once),
`migrate_guest` (as a task), `remove_guest`; `kill_node`, `hang_node`, `stall_statistics`,
`revive_node`. Also `add_file`, `add_snapshot`, `add_replication`, `add_subnet`, `add_ipam_entry`,
`add_pci_mapping` (or `usb`, `dir`), and for leftovers `add_volume`, `remove_config`.
`cluster.options` is merged into the datacenter's options.

Starting: a guest needs its bridges, storages, snippets, local ISOs, mapped devices, threads and CPU
model on its node, and a container its `devN` among `nodes["pve1"].devices`. `why_not_start(100)`
names what is missing. `add_node("pve1", **cpus.EPYC)` sets the processor; `cpus.MODELS` has the
models that are checked, and any other runs anywhere.

Migration: a failed task ends with `migration aborted` or `migration problems`, and the cause is in
its log. A VM that cannot start on the target stays if it runs; a container arrives stopped. A
running `cpu: host` VM keeps the CPU that its node had when it was added or started. Where that is
lacking it arrives, stops, and has `guests[100].crashed` set.

HA: `add_ha_resource`, `add_ha_group`, `add_ha_rule`. Every 10 s, and in `finish_tasks()`, the
manager starts and stops resources as requested, fails them back, and empties nodes in maintenance.
One that cannot start goes to `error`. It recovers nothing from a dead node, and does not mend a
resource affinity that the set-up breaks.

Space: a storage's use is its `used_gb` plus its volumes: in full where they are thick, and else by
their guest's `written` share, which is 0 unless set. `add_storage("b", on="a")` draws on the space
of another. `guests[100].addresses` are set inside it, and `.agent_runs` says if its agent answers.

Access: one account, with the privileges `AUDITOR` and `PROVISIONER` on `/`. Change them with
`cluster.revoke("/vms", "VM.Audit")` and `grant`. `cluster.access` has its `user`, `password` and
`token_expires`, and edits the ACL with `add_entry(path, role, *holders)` and `remove_entry`.
Tickets last two hours by the cluster's clock.

Statistics: `/cluster/resources` is fresh by default. After `cluster.cache_statistics(every=10)` its
names, sizes and states change only by the clock or on `cluster.publish()`. In both modes they
vanish five minutes after their node fell silent.

Tasks end at once by default. With `cluster.task_seconds = 60` they follow the clock; with
`math.inf` they wait for `step_tasks()` or `finish_tasks()`. `plan_task("qmclone", error=...)` or
`warnings=1` decides how one ends. A request for an HA guest waits 10 s, or for `finish_tasks()`.
What is due happens on the next call or event, or on `cluster.catch_up()`.

Faults: `sim.hook(method, path, action, after=False, times=1)` matches by globs and returns a hook
with `hits` and `remove()`; `sim.fail`, `sim.hang` and `sim.drop` are ready-made ones. An action
may raise `ApiError`; any other exception is raised again when the `with` block ends.
`sim.latency`, `sim.auth_delay` and `sim.forward_timeout` are real seconds, and
`sim.peak_in_flight` is the most calls that were served at once.

Version 9 answers as 9.1. Version 8 answers as 8.2.2: it has HA groups instead of rules, no
`message` in error bodies and no `hastate` on node rows.
"""

from .access import AUDITOR, PROVISIONER
from .cluster import Cluster
from .errors import ApiError
from .hooks import Exchange
from .server import Simulator

__all__ = ["AUDITOR", "PROVISIONER", "ApiError", "Cluster", "Exchange", "Simulator"]
