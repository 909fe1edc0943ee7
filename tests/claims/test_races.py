"""Parallel requests, on real workers and both databases."""

from collections import Counter

import pytest

from placement.client import Client, NoAvailableVmid
from placement.simulator import Simulator
from tests.claims.conftest import NO_CAPACITY, SMALL, placed, refusal, used
from tests.support.api import ADMIN_TOKEN, at_once
from tests.support.lab import cluster_settings, with_nodes
from tests.support.server import wait_until

pytestmark = pytest.mark.both_databases
TWENTY = {"network": "192.0.2.0/24", "range": ["192.0.2.10", "192.0.2.29"]}


def split(answers):
    return [a for a in answers if a.status < 300], [a for a in answers if a.status >= 300]


def test_racing_claims_on_plain_providers(serve):
    api = serve({"quotas": {"team": {"claims": 3}}}).api
    for name in "abc":
        api.add_provider(name, VCPU=20, MEMORY_MB=1024)

    equal = at_once(lambda n: api.claim(f"vm{n}", SMALL), range(30))
    assert Counter(map(placed, equal)) == used(api) == dict.fromkeys("abc", 10)

    group = {"name": "quorum", "policy": "anti-affinity"}
    won, [lost] = split(at_once(lambda n: api.claim(f"db{n}", SMALL, group=group), range(4)))
    assert sorted(map(placed, won)) == list("abc")
    assert (refusal(lost), "group quorum" in lost.detail) == (NO_CAPACITY, True)

    repeats = at_once(lambda _: api.claim("same", SMALL, randomize=True), range(10))
    assert Counter(answer.status for answer in repeats) == {201: 1, 200: 9}
    assert all(answer.json == repeats[0].json for answer in repeats)
    assert {a.status for a in at_once(lambda _: api.delete("/claims/same"), range(4))} == {204}

    body = {"resources": {"MEMORY_MB": 1}}
    won, lost = split(at_once(lambda n: api.put(f"/claims/{n}?project=team", body), range(8)))
    assert (len(won), set(map(refusal, lost))) == (3, {"placement.exceeded_number_of_vms"})

    won, lost = split(at_once(lambda n: api.claim(f"vm{n}", {"VCPU": 4}), range(30)))
    assert (len(won), set(map(refusal, lost))) == (9, {NO_CAPACITY})
    assert used(api) == dict.fromkeys("abc", 20)


def test_racing_claims_on_a_synced_cluster(serve):
    cluster = with_nodes()
    cluster.add_guest(205, "pve1", config={"ipconfig0": "ip=192.0.2.15/24,gw=192.0.2.1"})
    with Simulator(cluster) as sim:
        lab = cluster_settings(sim, vmid_range=[200, 221], sync_interval=0.5)
        server = serve({"cluster": [lab], "ip_pools": {"prod": TWENTY}})
        api, client = server.api, Client(server.url, ADMIN_TOKEN)
        wait_until(lambda: client.health().status == "ok")

        won, lost = split(at_once(lambda n: api.claim(f"vm{n}", SMALL, ip_pool="prod"), range(25)))

        assert sorted(placed(a, "ip") for a in won) == [
            f"192.0.2.{n}" for n in range(10, 30) if n != 15
        ]
        assert list(map(refusal, lost)) == ["placement.no_available_ip"] * 6
        won += [api.claim(name, SMALL) for name in "xy"]
        assert sorted(placed(a, "vmid") for a in won) == [n for n in range(200, 222) if n != 205]
        with pytest.raises(NoAvailableVmid):
            client.claim("z", SMALL)

        begun = at_once(lambda _: client.begin_guest_move("lab", 205), range(4))
        assert len({move.migration_uuid for move in begun}) == 1
        assert client.revert_guest_move("lab", 205).state == "reverted"
        cluster.move_guest(205, client.begin_guest_move("lab", 205, target="pve3").target)
        assert client.confirm_guest_move("lab", 205).state == "confirmed"
        server.stop()
