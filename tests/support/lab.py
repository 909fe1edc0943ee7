"""A simulated cluster and the service that syncs it, on one steered clock."""

from contextlib import ExitStack

import pytest

from placement.simulator import Cluster, Simulator


def cluster_settings(sim, **more):
    """A `[[cluster]]` table for a simulator, for `make_site` or `serve`. None drops a key."""
    table = {
        "name": sim.cluster.name,
        "urls": sim.urls,
        "token": sim.token,
        "ca_file": sim.ca_file,
        "retries": 0,
        # No node is to count as hanging just because the machine is busy.
        "node_timeout": 30,
        # So that sums are round. The default has tests of its own.
        "reserved_memory_mb": 0,
    }
    return {key: value for key, value in (table | more).items() if value is not None}


def with_nodes(count=3, **options):
    """A cluster of pve1, pve2 and so on, each with 16 CPUs, 64 GiB and a 1,000 GiB local-lvm."""
    cluster = Cluster(**{"name": "lab"} | options)
    for number in range(1, count + 1):
        cluster.add_node(f"pve{number}")
    return cluster


class Lab:
    """Nothing is synced until `sync()`. The cluster is named `lab`."""

    def __init__(self, sim, make_site, settings, top):
        self.sim, self.cluster = sim, sim.cluster
        self.settings = cluster_settings(sim, **settings)
        self.site = make_site(cluster=[self.settings], **top)
        self.clock = self.site.clock

    @property
    def api(self):
        return self.site.api

    def configure(self, **settings):
        """Edit the `[[cluster]]` table under the running service. None drops a key."""
        edited = self.settings | settings
        self.settings = {key: value for key, value in edited.items() if value is not None}
        self.site.configure(cluster=[self.settings, *self.site.settings["cluster"][1:]])

    def sync(self, after=0):
        """One round on every cluster, `after` so many seconds. Gives the first one's health."""
        self.clock.advance(after)
        self.site.run()
        return self.site.service.syncer.run_once(self.site.term)[0]

    def uuid(self, name):
        """Of `pve1`, `pve1/fast`, `pve1/numa0` or the shared `ceph`."""
        return self.api.providers()[f"{self.cluster.name}/{name}"]

    def provider(self, name):
        return self.site.ledger.current().snapshot.providers[self.uuid(name)]

    def used(self, name):
        """Without the classes of which nothing is used."""
        return {key: amount for key, amount in self.api.usage(self.uuid(name)).items() if amount}

    def claimed(self, name):
        return self.api.get(f"/claims/{name}").ok()


@pytest.fixture
def make_lab(make_site, clock):
    """`make_lab(nodes=3, version=9, top={...}, **cluster_settings)`. `top`: top-level keys."""
    with ExitStack() as cleanup:

        def make(nodes=3, *, version=9, standalone=False, per_node=False, top=None, **settings):
            cluster = with_nodes(nodes, version=version, standalone=standalone, clock=clock)
            sim = cleanup.enter_context(Simulator(cluster, per_node))
            return Lab(sim, make_site, settings, top or {})

        yield make


@pytest.fixture
def lab(make_lab):
    return make_lab()
