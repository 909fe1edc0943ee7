"""Replay a recorded exchange against a simulated cluster that is set up as its bench was."""

import json
import math
import re
from dataclasses import dataclass
from functools import cache
from urllib.parse import parse_qsl, unquote, urlsplit

from api_schema import SCHEMA_FILE, find_template

from placement.simulator import PROVISIONER, Cluster, Exchange
from placement.simulator.gateway import Credentials, Gateway

FILES = {"pve9.2-auditor": 9, "pve9.2-builder": 9, "pve8.4": 8}
OSTEMPLATE = "nas:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst"
EVERYTHING = "images,rootdir,vztmpl,iso,backup"
SPARE_VMID = 77777


@dataclass(eq=False)
class Recorded:
    file: str
    line: int
    method: str
    path: str
    params: dict
    status: int
    reason: str
    data: object
    errors: dict
    template: str  # the schema's name for its path
    variables: dict

    def __str__(self):
        return f"{self.file}:{self.line} {self.method} {self.path}"

    @property
    def kind(self):
        return "lxc" if "/lxc" in self.path else "qemu"


@cache
def recordings():
    found = []
    for file in FILES:
        lines = (SCHEMA_FILE.parent / f"recorded/{file}.jsonl").read_text().splitlines()
        for number, row in enumerate(map(json.loads, lines), 1):
            url, body = urlsplit(row["uri"]), row["body"] or {}
            path = unquote(url.path).removeprefix("/api2/json")
            params = dict(parse_qsl(f"{url.query}&{row['form']}"))
            call = row["method"], path, params
            outcome = row["status"], row["reason"].strip(), body.get("data"), body.get("errors", {})
            found.append(Recorded(file, number, *call, *outcome, *find_template(*call[:2])))
    return found


def config_of(vmid, near):
    """Find the guest's config that was recorded nearest to an exchange."""
    reads = [
        each
        for each in recordings()
        if each.method == "GET" and each.status == 200 and each.variables.get("vmid") == str(vmid)
        if each.path.endswith(("/config", "/pending"))
    ]
    if not reads:
        return {}
    data = min(reads, key=lambda r: (r.file != near.file, abs(r.line - near.line))).data
    if isinstance(data, list):
        data = {row["key"]: row["value"] for row in data if "value" in row}
    return {key: value for key, value in data.items() if key != "digest"}


class Bench:
    """Two nodes, and whatever else one exchange presupposes."""

    def __init__(self, real):
        self.real = real
        self.cluster = cluster = Cluster(version=FILES[real.file])
        self.gateway = Gateway(cluster, record=False)
        self.token = "wrong" if real.status == 401 else cluster.access.token
        cluster.add_storage("local", type="dir", content=EVERYTHING)
        cluster.add_storage("nas", shared=True, type="dir", content=EVERYTHING)
        for name in ("pve1", "pve2"):
            cluster.add_node(name, 32, 256, None, bridges=["vmbr0", "vmbr1"], vnets={"vnet1": "z"})
        if (storage := real.variables.get("storage", "nas")) not in cluster.storages:
            cluster.add_storage(storage)
        cluster.add_file(OSTEMPLATE)
        cluster.add_file("local:iso/virtio.iso")
        cluster.add_pci_mapping("gpu", {"pve1": 2, "pve2": 1})
        cluster.add_usb_mapping("dongle", ["pve1"])
        cluster.add_dir_mapping("share", ["pve1"])
        cluster.next_id_range = (100, 10000)
        self._add_bystanders()

    def replay(self):
        """Make the recorded call, and give the simulator's exchange."""
        real, cluster = self.real, self.cluster
        path, params = real.path, dict(real.params)
        if upid := real.variables.get("upid"):
            path = path.replace(upid, self._start_task_like(upid))
        elif "vmid" in real.variables and not real.reason.startswith("Configuration file"):
            guest = self._add_subject()
            params |= {"digest": guest.digest} if "digest" in params else {}
        # One of the auditor's rows lists guests' volumes, which takes `VM.Config.Disk`.
        lists_volumes = real.path.endswith("/content") and any("vmid" in row for row in real.data)
        if real.file.endswith("auditor") and not lists_volumes:
            cluster.revoke("/", *PROVISIONER)
        if lacking := re.search(r"\((/\S*), (\S+)\)", real.reason):
            cluster.revoke(*lacking.groups())
        if real.status == 595:
            cluster.kill_node(real.variables["node"])
        return self.call(real.method, path, params)

    def call(self, method, path, params=()):
        exchange = Exchange(method, path, dict(params), "pve1")
        self.gateway.serve(exchange, Credentials(f"PVEAPIToken={self.token}", "", ""))
        return exchange

    def _add_bystanders(self):
        """Add guests and tasks that give the cluster's lists a row of every recorded form."""
        cluster, marks = self.cluster, {"tags": "ci", "lock": "backup"}
        for vmid, kind in enumerate(("qemu", "lxc") * 2, 500):
            cluster.add_guest(vmid, "pve1", kind, storage="local", pool="ci")
            cluster.add_ha_resource(vmid, "old" if (cluster.version, kind) == (8, "qemu") else None)
        cluster.add_guest(504, "pve2", storage="local")
        cluster.add_guest(505, "pve2", storage="nas", running=False)
        cluster.configure_guest(500, **marks)
        cluster.configure_guest(501, **marks)
        if cluster.version == 8:
            cluster.add_ha_group("old", "pve1:2", restricted=1)
        else:
            cluster.add_ha_rule("here", [500], nodes="pve1:2", strict=1)
            cluster.add_ha_rule("close", [502, 503], affinity="positive")
        if self.real.path == "/cluster/tasks":
            self.call("POST", "/nodes/pve2/qemu/505/status/start")
            cluster.task_seconds = math.inf
            self.call("POST", "/nodes/pve2/qemu/505/status/stop")

    def _add_guest(self, vmid, kind, running):
        config = config_of(vmid, self.real)
        guest = self.cluster.add_guest(
            vmid, self.real.variables["node"], kind, storage="nas", running=running
        )
        guest.config = config or guest.config
        if "parent" in config:
            self.cluster.add_snapshot(vmid, config["parent"])
        if config.get("name") == "replicated":
            self.cluster.add_replication(vmid, "pve3")
        return guest

    def _add_subject(self):
        real = self.real
        running = real.path.endswith("shutdown") or real.params.keys() & {"online", "restart"}
        guest = self._add_guest(int(real.variables["vmid"]), real.kind, bool(running))
        if real.method != "GET":
            guest.config.pop("lock", None)
        if real.method == "DELETE":
            guest.config.pop("protection", None)
        if real.path.endswith("/pending"):
            guest.pending = {row["key"]: row["pending"] for row in real.data if "pending" in row}
        return guest

    def _start_task_like(self, upid):
        _, node, _, _, _, type, vmid, _, _ = upid.split(":")
        cluster, real = self.cluster, self.real
        action = re.sub("^(qm|vz|ha)", "", type.replace("qmigrate", "migrate"))
        kind = "lxc" if type.startswith("vz") else "qemu"
        base, other = f"/nodes/{node}/{kind}", "pve2" if node == "pve1" else "pve1"
        how = {"restart": "1"} if kind == "lxc" else {"online": "1", "with-local-disks": "1"}
        method, path, params = {
            "create": ("POST", "", {"vmid": vmid, "ostemplate": OSTEMPLATE, "unprivileged": "1"}),
            "clone": ("POST", f"/{vmid}/clone", {"newid": str(SPARE_VMID), "full": "1"}),
            "resize": ("PUT", f"/{vmid}/resize", {"disk": "scsi0", "size": "+1G"}),
            "destroy": ("DELETE", f"/{vmid}", {}),
            "migrate": ("POST", f"/{vmid}/migrate", {"target": other, **how}),
        }.get(action, ("POST", f"/{vmid}/status/{action}", {}))
        if action != "create":
            guest = self._add_guest(int(vmid), kind, action in ("migrate", "stop", "shutdown"))
            guest.config.pop("protection", None)
        if type.startswith("ha"):
            cluster.add_ha_resource(int(vmid))
        if real.path.endswith("/status") and real.data["status"] == "running":
            cluster.task_seconds = math.inf
        started = self.call(method, base + path, params)
        assert f":{type}:{vmid}:" in (started.reply or ""), f"{real}: {started.reason}"
        return started.reply
