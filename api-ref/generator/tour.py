"""A walk through every route. One `show(...)` makes one example."""

from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from generator.examples import Recorder
from placement.simulator import Simulator
from tests.support.api import holding
from tests.support.lab import Lab, with_nodes
from tests.support.site import Clock, Site

NODE, GPU, RACK, GUEST, OTHER = (f"{n * 8}-0000-4000-8000-{n * 12}" for n in "12345")
GENERATION = "resource_provider_generation"
SMALL = {"VCPU": 2, "MEMORY_MB": 4096}
LAB_SETTINGS = {"vmid_range": [10000, 19999], "allow_create": True}


def take():
    examples, clock = [], Clock()
    with ExitStack() as cleanup:

        def make_site(**settings):
            folder = Path(cleanup.enter_context(TemporaryDirectory()))
            site = Site(folder, f"sqlite:///{folder}/placement.db", settings, clock)
            return cleanup.enter_context(closing(site))

        site = make_site()
        placement_api(Recorder(site, examples), site.api)
        simulator = cleanup.enter_context(Simulator(with_nodes(3, clock=clock)))
        lab = Lab(simulator, make_site, LAB_SETTINGS, {})
        for walk in (own_routes, maintenance, reservations, watching):
            walk(Recorder(lab.site, examples), lab)
        forgetting(examples, Lab(simulator, make_site, LAB_SETTINGS, {}))
    return examples


def placement_api(show, api):
    node, gpu = f"/resource_providers/{NODE}", f"/resource_providers/{GPU}"

    def current(path, **body):
        return {GENERATION: api.get(path).ok()["generation"], **body}

    show("GET /")
    show("POST /resource_providers", {"name": "pve1", "uuid": NODE})
    show("POST /resource_providers", {"name": "gpu0", "uuid": GPU}, version=19)
    show(f"PUT {gpu}", {"name": "pve1-gpu0", "parent_provider_uuid": NODE})
    show(f"GET {node}")

    show("POST /resource_classes", {"name": "CUSTOM_LICENCE"})
    show("PUT /resource_classes/CUSTOM_LICENCE", {"name": "CUSTOM_SEAT"}, version=6)
    show("PUT /resource_classes/CUSTOM_DONGLE")
    show("GET /resource_classes/CUSTOM_SEAT")
    show("GET /resource_classes")
    show("DELETE /resource_classes/CUSTOM_DONGLE")

    stock = {
        "VCPU": {"total": 16, "allocation_ratio": 4.0},
        "MEMORY_MB": {"total": 65536, "reserved": 4096},
        "VGPU": {"total": 4},
    }
    show(f"PUT {node}/inventories", current(node, inventories=stock))
    show(f"POST {node}/inventories", {"resource_class": "DISK_GB", "total": 500})
    show(f"PUT {node}/inventories/DISK_GB", current(node, total=1000))
    show(f"GET {node}/inventories/DISK_GB")
    show(f"DELETE {node}/inventories/DISK_GB")
    show(f"GET {node}/inventories")

    show("PUT /traits/CUSTOM_POOL_GOLD")
    show("GET /traits/CUSTOM_POOL_GOLD")
    show("GET /traits?name=startswith:CUSTOM_")
    show(f"PUT {node}/traits", current(node, traits=["HW_CPU_X86_AVX2", "CUSTOM_POOL_GOLD"]))
    show(f"GET {node}/traits")

    show(f"PUT {gpu}/aggregates", [RACK], version=18)
    show(f"PUT {node}/aggregates", current(node, aggregates=[RACK]))
    show(f"GET {node}/aggregates")

    asked = "resources=VCPU:2,MEMORY_MB:4096"
    show(f"GET /resource_providers?{asked}&required=CUSTOM_POOL_GOLD")
    show(f"GET /allocation_candidates?{asked}&required=CUSTOM_POOL_GOLD&limit=1")
    show("GET /allocation_candidates?resources=MEMORY_MB:65536&explain=true")
    show(f"GET /allocation_candidates?{asked}&required=CUSTOM_POOL_GLOD", status=400)

    show(f"PUT /allocations/{GUEST}", holding({NODE: SMALL | {"VGPU": 1}}, project="web"))
    show(f"PUT /allocations/{GUEST}", holding({NODE: SMALL}, project="web"), status=409)
    show("POST /allocations", {OTHER: holding({NODE: SMALL}, project="web")})
    show(f"GET /allocations/{GUEST}")
    show(f"DELETE /allocations/{OTHER}")
    show(f"GET {node}/allocations")
    show(f"GET {node}/usages")
    show("GET /usages?project_id=web", version=37)
    show("GET /usages?project_id=web")

    on_child = {"VGPU": stock.pop("VGPU")}
    inventories = {NODE: current(node, inventories=stock), GPU: current(gpu, inventories=on_child)}
    moved = {GUEST: holding({NODE: SMALL, GPU: {"VGPU": 1}}, generation=1, project="web")}
    show("POST /reshaper", {"inventories": inventories, "allocations": moved})

    api.delete(f"/allocations/{GUEST}").ok()
    show(f"DELETE {node}/traits")
    show("DELETE /traits/CUSTOM_POOL_GOLD")
    show(f"DELETE {gpu}/inventories")
    show(f"DELETE {gpu}")


def own_routes(show, lab):
    lab.cluster.add_guest(100, "pve1", name="mail", cores=2, memory_mb=4096)
    image = lab.cluster.add_file("local:vztmpl/debian-13.tar.zst")
    lab.sync()
    show("GET /healthz")
    show("GET /openapi.json", keep="^openapi$")

    show("GET /guests?node=pve1")
    lab.api.allocate({lab.uuid("pve1"): SMALL | {"DISK_GB": 8}}, GUEST).ok()
    show("PUT /guests/lab/100/consumer", {"consumer_uuid": GUEST})
    show("DELETE /guests/lab/100/consumer")
    lab.api.delete(f"/allocations/{GUEST}").ok()
    lab.sync(after=10)

    show("PUT /claims/web-1", {"resources": SMALL | {"DISK_GB": 40}, "hold": "1h"})
    show("PUT /claims/huge", {"resources": {"MEMORY_MB": "900G"}}, status=409)
    show("POST /claims", {"claims": [{"name": f"db-{n}", "resources": SMALL} for n in (1, 2)]})
    show("GET /claims/web-1")
    show("GET /clusters/lab/failover?plan=true")
    large = {"resources": {"VCPU": 4, "MEMORY_MB": "16G"}}
    show("POST /clusters/lab/capacity", {"shape": large, "tolerate_node_failures": 1})
    show("POST /candidates?limit=2", large)
    show("GET /claims?prefix=web")
    show("POST /claims/web-1/extend", {"by": "30m"})
    for mover in ("/claims/web-1", "/guests/lab/100"):
        show(f"POST {mover}/move", {})
        show(f"POST {mover}/move/revert")
        lab.api.post(f"{mover}/move", {}).ok()
        show(f"POST {mover}/move/confirm")
    show("DELETE /claims/web-1")
    show("GET /events?subject=web-1&limit=2")

    create = {"type": "lxc", "ostemplate": image}
    show("PUT /claims/ci-1", {"resources": SMALL | {"DISK_GB": 8}, "create": create})
    show("GET /jobs")
    show("POST /jobs/resume")


def maintenance(show, lab):
    show("PUT /nodes/pve1/cordon", {"reason": "New disks."})
    show("POST /nodes/pve1/drain", {})
    show("GET /nodes/pve1/drain")
    show("DELETE /nodes/pve1/drain")
    show("DELETE /nodes/pve1/cordon")

    for vmid in (200, 201):
        lab.cluster.add_guest(vmid, "pve1", name=f"cache-{vmid}", memory_mb=16384)
    lab.sync(after=10)
    settings = {"rules": {"caches": {"match": {"name": "cache-*"}, "policy": "anti-affinity"}}}
    lab.site.configure(**settings, quotas={"web": {"claims": 10, "resources": {"VCPU": 16}}})
    show("POST /adoptions?project=web", {"match": {"name": "cache-*"}})
    show("GET /reports/usage?by=project")
    show("GET /quotas")
    show("GET /violations")
    show("POST /clusters/lab/rebalance", {"max_moves": 1})
    show("GET /clusters/lab/rebalance")
    show("DELETE /clusters/lab/rebalance")

    show("POST /clusters/lab/roll", {"nodes": ["pve3"]})
    lab.site.run("roll", "jobs", "roll")
    for move in show("GET /clusters/lab/roll").ok()["steps"][0]["moves"]:
        lab.cluster.move_guest(move["vmid"], move["target"])
    lab.sync(after=60)
    lab.site.run("roll", "jobs", "roll")
    show("POST /clusters/lab/roll/continue", {})
    show("DELETE /clusters/lab/roll")
    lab.api.delete("/nodes/pve3/cordon").ok()


def reservations(show, lab):
    window = {"start": "2027-01-16T09:00:00Z", "end": "2027-01-16T17:00:00Z"}
    show("PUT /nodes/pve3/set-aside")
    show("PUT /reservations/course", {"resources": SMALL, "count": 4, **window})
    show("POST /reservations/course/extend", {"by": "1h"})
    show("GET /reservations/course")
    show("GET /reservations")
    show("DELETE /reservations/course")
    show("DELETE /nodes/pve3/set-aside")


def watching(show, lab):
    show("GET /nodes")
    show("GET /metrics", keep='^[a-z_]*capacity[a-z_]*{.*"pve1".*VCPU')
    show("POST /ui/sign-in", b"token=admin")
    node = f"nodes/{lab.uuid('pve1')}"
    lists = ("nodes", node, "guests", "storage", "claims", "reservations", "teams", "events")
    for page in ("sign-in", "", *lists, "plans", "failover", "capacity", "fit"):
        show(f"GET /ui/{page}", keep="<title>")
    show("GET /ui/nothing", status=404, keep="There is no page")
    show("POST /ui/sign-out")


def forgetting(examples, lab):
    show = Recorder(lab.site, examples)
    lab.sync()
    show("POST /clusters/lab/skip-unread")
    show("DELETE /clusters/lab", status=409)
    lab.site.configure(cluster=[])
    show("DELETE /clusters/lab")
