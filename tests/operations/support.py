"""A lab in which guests are built and destroyed."""

DEBIAN = "local:vztmpl/debian.tar.zst"
CONTAINER = {"type": "lxc", "ostemplate": DEBIAN}
VM = {"type": "qemu", "clone": "golden"}
TEMPLATES = {900, 901}
POOL = {
    "ip_pools": {
        "ci": {
            "network": "192.0.2.0/24",
            "range": ["192.0.2.10", "192.0.2.11"],
            "gateway": "192.0.2.1",
        }
    }
}


def sized(memory_gb=1, **more):
    return {"resources": {"VCPU": 1, "MEMORY_MB": memory_gb * 1024, "DISK_GB": 10}, **more}


def add_templates(cluster):
    cluster.add_file(DEBIAN)
    cluster.add_guest(
        900, "pve1", name="golden", template=True, config={"ide2": "local-lvm:cloudinit"}
    )
    cluster.add_guest(901, "pve1", type="lxc", name="golden-ct", template=True)


class JobLab:
    def __init__(self, lab):
        self.lab, self.site, self.sim, self.cluster = lab, lab.site, lab.sim, lab.cluster
        self.clock = lab.clock
        add_templates(self.cluster)
        lab.sync()
        self.at_start = self.usage()

    @property
    def api(self):
        return self.site.api

    def put(self, name, memory_gb=1, **more):
        return self.api.put(f"/claims/{name}", sized(memory_gb, **more))

    def run_guest(self, name, memory_gb=1, marked=True, **more):
        """A claim whose client has built its guest. Gives the VMID; `sync` binds it."""
        self.clock.advance(1)
        place = self.put(name, memory_gb, **more).ok()["placement"]
        self.cluster.add_guest(
            place["vmid"],
            place["node"],
            name=name,
            memory_mb=memory_gb * 1024,
            disk_gb=10,
            config={"description": place["marker"] if marked else None},
        )
        return place["vmid"]

    def sync(self, after=0):
        self.lab.sync(after)

    def work(self, rounds=4, after=0):
        """The leader's rounds. With `after`, time passes and sync runs first."""
        if after:
            self.sync(after)
        for _ in range(rounds):
            self.site.run("expiry", "queue", "jobs")

    def finish(self):
        """Work until no job is left, with time passing when that is what the jobs wait for."""
        for _ in range(200):
            self.work(1)
            active = self.jobs("running") + self.jobs("undoing")
            if not active:
                return
            self.cluster.finish_tasks()
            if all(job["message"] for job in active):
                self.clock.advance(80)
                self.work(1)
                self.sync()
        raise AssertionError(active)

    def jobs(self, state=None):
        return self.api.get(f"/jobs?limit=1000{f'&state={state}' * bool(state)}").ok()["jobs"]

    def status(self, name):
        return self.lab.claimed(name)["status"]

    def state(self, name):
        answer = self.api.get(f"/claims/{name}")
        return None if answer.status == 404 else answer.ok()["status"]["state"]

    def guest_of(self, name):
        return self.cluster.guests[self.lab.claimed(name)["placement"]["vmid"]]

    def guests(self):
        return {each.name for vmid, each in self.cluster.guests.items() if vmid not in TEMPLATES}

    def writes(self):
        return [(each.method, each.path) for each in self.sim.requests if each.method != "GET"]

    def usage(self):
        providers = self.site.ledger.current().snapshot.providers.values()
        return {provider.name: dict(provider.used) for provider in providers}

    def overfilled(self):
        providers = self.site.ledger.current().snapshot.providers.values()
        return [each.name for each in providers for name in each.used if each.free(name) < 0]

    def actions(self, name):
        events = self.api.get(f"/events?subject={name}").ok()["events"]
        return [event["action"] for event in reversed(events)]
