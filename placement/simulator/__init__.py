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
`revive_node`. Also `add_file`, `add_pci_mapping`, `add_ha_resource`, `add_ha_group`, `add_ha_rule`,
`add_replication`, `add_subnet`, `add_ipam_entry`, and for leftovers `add_volume`, `remove_config`.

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
