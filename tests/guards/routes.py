"""Every route, with the least role that may call it and a request that is valid in a busy lab.

The roles are written out here, not read off the routes, so that a change to either shows.
"""

from typing import NamedTuple

from placement.api.routing import ROUTES
from tests.support.api import holding
from tests.support.busy import CONSUMER, CREATE, SMALL, WINDOW

ANYONE, READER, CLAIMER, ADMIN = range(4)
NODE = "11111111-0000-4000-8000-111111111111"
GENERATION = {"resource_provider_generation": 1}
STOCK = {
    "total": 8,
    "reserved": 1,
    "min_unit": 1,
    "max_unit": 8,
    "step_size": 1,
    "allocation_ratio": 2,
}
HELD = holding({NODE: {"VCPU": 1}}, generation=1, project="owner") | {"mappings": {"": [NODE]}}
PROVIDER = f"/resource_providers/{NODE}"
CANDIDATES = (
    f"resources=VCPU:1&resources1=VCPU:1&resources_a=VCPU:1&group_policy=none&required=!CUSTOM_POOL_GOLD"
    f"&member_of=!{NODE}&in_tree={NODE}&root_required=!HW_CPU_X86_AVX&same_subtree=1,_a&limit=5&seed=1"
    "&strategy=weighted&weights=VCPU:1&keep_room_for=VCPU:4&randomize=top:2&explain=true"
)
CLAIM = {
    "resources": SMALL,
    "required": ["CUSTOM_POOL_GOLD"],
    "cluster": "lab",
    "nodes": ["pve2"],
    "storage": "local-lvm",
    "disks": [{"size": 1, "storage": "ceph"}],
    "numa": False,
    "group": {"name": "g", "policy": "soft-affinity"},
    "ip_pool": "lan",
    "hold": "1h",
    "on_lapse": "keep",
    "strategy": "keep_room",
    "randomize": "ties",
    "seed": 1,
    "weights": {"VCPU": 1},
    "keep_room_for": {"VCPU": 4},
    "create": CREATE | {"net0": "bridge=vmbr0,tag=5", "hostname": "a", "tags": "a;b", "swap": 0},
    "wait": "1m",
    "max_age": "1h",
    "expire_when_stopped": "1h",
    "priority": 0,
    "preemptible": True,
    "preempt": True,
}
BATCH = [
    {"name": "a", "resources": SMALL, "template": "debian"},
    {"name": "b", "resources": SMALL, "create": {"type": "qemu", "clone": 9000, "sshkeys": "k"}},
    {"name": "c", "resources": SMALL, "adopt": None, "reservation": None},
]
CAPACITY = {
    "mix": [{"shape": {"resources": SMALL, "ip_pool": "lan"}, "count": 2}],
    "tolerate_node_failures": 1,
    "add_nodes": [{"like": "pve1", "count": 1}],
    "remove_nodes": ["pve2"],
    "limit": 3,
}
MOVE = {"target": "pve3", "storage": "local-lvm", "strategy": "pack"}
BOOKING = {
    "resources": SMALL,
    "count": 1,
    "required": [],
    "cluster": "lab",
    "duration": None,
    **WINDOW,
}


class Row(NamedTuple):
    least: int
    request: str
    body: object = None
    version: int = 39

    @property
    def method(self):
        return self.request.split()[0]

    @property
    def path(self):
        return self.request.split()[1]

    def send(self, api, path=None, body=None):
        sent = self.body if body is None else body
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        options = {
            "version": f"1.{self.version}",
            "headers": form if type(self.body) is bytes else {},
        }
        return api.request(self.method, path or self.path, sent, **options)


TABLE = [
    Row(ANYONE, "GET /"),
    Row(ANYONE, "GET /healthz"),
    Row(ANYONE, "GET /ui/sign-in"),
    Row(ANYONE, "POST /ui/sign-in", b"token=admin"),
    Row(ANYONE, "POST /ui/sign-out"),
    Row(READER, f"GET /allocation_candidates?{CANDIDATES}"),
    Row(READER, f"GET /allocations/{CONSUMER}"),
    Row(
        READER,
        "GET /claims?state=held&cluster=lab&node=pve1&vmid=1&group=g&prefix=w&limit=5&after=a/b",
    ),
    Row(READER, "GET /claims/web"),
    Row(READER, "GET /events?subject=web&action=claimed&limit=5&before=999.0"),
    Row(READER, "GET /guests?cluster=lab&node=pve1&limit=5"),
    Row(READER, "GET /jobs?limit=5&before=99"),
    Row(READER, "GET /metrics"),
    Row(READER, "GET /nodes?cluster=lab&pool=gold"),
    Row(READER, "GET /openapi.json"),
    Row(READER, "GET /reservations"),
    Row(READER, "GET /reservations/course"),
    Row(READER, "GET /resource_classes"),
    Row(READER, "GET /resource_classes/VCPU"),
    Row(READER, f"GET /resource_providers?name=a&uuid={NODE}&resources=VCPU:1&member_of={NODE}"),
    Row(READER, f"GET {PROVIDER}"),
    Row(READER, f"GET {PROVIDER}/aggregates"),
    Row(READER, f"GET {PROVIDER}/allocations"),
    Row(READER, f"GET {PROVIDER}/inventories"),
    Row(READER, f"GET {PROVIDER}/inventories/VCPU"),
    Row(READER, f"GET {PROVIDER}/traits"),
    Row(READER, f"GET {PROVIDER}/usages"),
    Row(READER, "GET /traits?name=startswith:CUSTOM&associated=true"),
    Row(READER, "GET /traits/CUSTOM_POOL_GOLD"),
    Row(READER, "GET /ui/"),
    Row(READER, "GET /ui/claims"),
    Row(READER, "GET /ui/events"),
    Row(READER, "GET /ui/capacity?cpus=16&memory=32G&add=1&like=pve1&tolerate=1"),
    Row(READER, "GET /ui/failover?cluster=lab&tolerate_node_failures=2"),
    Row(READER, "GET /ui/fit"),
    Row(READER, "GET /ui/guests?q=pve1&state=running"),
    Row(READER, "GET /ui/nodes"),
    Row(READER, "GET /ui/teams?by=tag"),
    Row(READER, f"GET /ui/nodes/{NODE}"),
    Row(READER, "GET /ui/reservations"),
    Row(READER, "GET /ui/storage"),
    Row(READER, "GET /ui/no/such/page"),
    Row(READER, "GET /usages?project_id=owner&user_id=tester", version=37),
    Row(READER, "GET /usages?project_id=owner&consumer_type=all"),
    Row(CLAIMER, "PUT /claims/new?dry_run=true&explain=true", CLAIM),
    Row(CLAIMER, "POST /claims?dry_run=true", {"claims": BATCH}),
    Row(CLAIMER, "POST /claims/web/extend", {"by": "1h", "keep": "1h"}),
    Row(CLAIMER, "POST /claims/web/move?dry_run=true", MOVE),
    Row(CLAIMER, "POST /claims/mover/move/confirm"),
    Row(CLAIMER, "POST /claims/mover/move/revert"),
    Row(CLAIMER, "DELETE /claims/web?destroy=true"),
    Row(CLAIMER, "PUT /reservations/new?dry_run=true", BOOKING),
    Row(CLAIMER, "POST /reservations/course/extend", {"by": "1h"}),
    Row(CLAIMER, "DELETE /reservations/course"),
    Row(CLAIMER, "DELETE /guests/lab/101/consumer"),
    Row(CLAIMER, "PUT /guests/lab/100/consumer", {"consumer_uuid": CONSUMER}),
    Row(CLAIMER, f"PUT /allocations/{CONSUMER}", HELD),
    Row(CLAIMER, "POST /allocations", {CONSUMER: HELD}),
    Row(CLAIMER, f"DELETE /allocations/{CONSUMER}"),
    Row(ADMIN, "POST /guests/lab/100/move?dry_run=true", MOVE),
    Row(ADMIN, "POST /guests/lab/100/move/confirm"),
    Row(ADMIN, "POST /guests/lab/100/move/revert"),
    Row(ADMIN, "POST /jobs/resume"),
    Row(ADMIN, "GET /ui/plans"),
    Row(READER, "GET /clusters/lab/failover?plan=true&tolerate_node_failures=2"),
    Row(READER, "POST /clusters/lab/capacity", CAPACITY),
    Row(READER, "POST /candidates?name=web&limit=2", {"resources": {"VCPU": 1}}),
    Row(ADMIN, "POST /clusters/lab/skip-unread"),
    Row(ADMIN, "DELETE /clusters/lab"),
    Row(ADMIN, "PUT /nodes/pve3/cordon", {"reason": "Disks."}),
    Row(ADMIN, "DELETE /nodes/pve3/cordon?reason=Done"),
    Row(
        ADMIN,
        "POST /clusters/lab/rebalance?dry_run=true",
        {"max_moves": 3, "migrate": True, "restart_containers": True, "tolerance": 5},
    ),
    Row(ADMIN, "GET /clusters/lab/rebalance"),
    Row(ADMIN, "DELETE /clusters/lab/rebalance"),
    Row(
        ADMIN,
        "POST /clusters/lab/roll?dry_run=true",
        {"nodes": ["pve1"], "migrate": True, "stuck": "shutdown", "pauses": ["work"], "bwlimit": 1},
    ),
    Row(ADMIN, "GET /clusters/lab/roll"),
    Row(READER, "GET /violations"),
    Row(READER, "GET /reports/usage?by=tag"),
    Row(READER, "GET /quotas"),
    Row(
        ADMIN,
        "POST /adoptions?dry_run=true",
        {"match": {"name": "m*", "tag": ["a"], "proxmox_pool": "p", "vmid": 100}, "cluster": "lab"},
    ),
    Row(ADMIN, "POST /clusters/lab/roll/continue", {"node": "pve1", "stage": "work"}),
    Row(ADMIN, "DELETE /clusters/lab/roll"),
    Row(ADMIN, "POST /nodes/pve1/drain?dry_run=true", {"migrate": True, "all_or_nothing": False}),
    Row(ADMIN, "GET /nodes/pve1/drain"),
    Row(ADMIN, "DELETE /nodes/pve1/drain"),
    Row(ADMIN, "PUT /nodes/pve3/set-aside"),
    Row(ADMIN, "DELETE /nodes/pve3/set-aside"),
    Row(
        ADMIN,
        "POST /reshaper",
        {"inventories": {NODE: {"inventories": {"VCPU": STOCK}, **GENERATION}}, "allocations": {}},
    ),
    Row(ADMIN, "POST /resource_classes", {"name": "CUSTOM_A"}),
    Row(ADMIN, "PUT /resource_classes/CUSTOM_A", {"name": "CUSTOM_B"}, version=6),
    Row(ADMIN, "PUT /resource_classes/CUSTOM_C"),
    Row(ADMIN, "DELETE /resource_classes/CUSTOM_C"),
    Row(ADMIN, "PUT /traits/CUSTOM_A"),
    Row(ADMIN, "DELETE /traits/CUSTOM_A"),
    Row(ADMIN, "POST /resource_providers", {"name": "a", "parent_provider_uuid": NODE}, version=19),
    Row(ADMIN, "POST /resource_providers", {"name": "b", "uuid": CONSUMER}),
    Row(ADMIN, f"PUT {PROVIDER}", {"name": "c", "parent_provider_uuid": None}),
    Row(ADMIN, f"PUT {PROVIDER}/aggregates", [NODE], version=18),
    Row(ADMIN, f"PUT {PROVIDER}/aggregates", {"aggregates": [NODE], **GENERATION}),
    Row(ADMIN, f"PUT {PROVIDER}/traits", {"traits": ["HW_CPU_X86_AVX"], **GENERATION}),
    Row(ADMIN, f"DELETE {PROVIDER}/traits"),
    Row(ADMIN, f"PUT {PROVIDER}/inventories", {"inventories": {"VCPU": STOCK}, **GENERATION}),
    Row(ADMIN, f"POST {PROVIDER}/inventories", {"resource_class": "VGPU", **STOCK}),
    Row(ADMIN, f"PUT {PROVIDER}/inventories/VCPU", STOCK | GENERATION),
    Row(ADMIN, f"DELETE {PROVIDER}/inventories/VGPU"),
    Row(ADMIN, f"DELETE {PROVIDER}/inventories"),
    Row(ADMIN, f"DELETE {PROVIDER}"),
]


def route_of(app, row):
    """The route that serves the row."""
    rule, _ = app.url_map.bind("localhost").match(row.path.partition("?")[0])
    same = (each for each in ROUTES if (each.method, each.path) == (row.method, rule))
    return next(each for each in same if each.since <= row.version <= each.until)
