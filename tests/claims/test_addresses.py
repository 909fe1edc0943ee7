import pytest

from tests.claims.conftest import SMALL, names, placed, refusal

pytestmark = pytest.mark.usefixtures("nodes")
NO_IP = "placement.no_available_ip"
V4, V6 = "192.0.2.", "2001:db8::"


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        ({"network": V4 + "0/29", "gateway": V4 + "1"}, [f"{V4}{n}/29" for n in range(2, 7)]),
        ({"network": V4 + "0/31"}, [V4 + "0/31", V4 + "1/31"]),
        ({"network": V4 + "0/24", "range": [V4 + "254", V4 + "255"]}, [V4 + "254/24"]),
        ({"network": V4 + "0/24", "addresses": [V4 + "90", V4 + "9"]}, [V4 + "9/24", V4 + "90/24"]),
        ({"network": V6 + "/64", "range": [V6 + "f", V6 + "10"]}, [V6 + "f/64", V6 + "10/64"]),
        ({"network": V6 + "/64", "addresses": ["2001:DB8:0::A", V6 + "a"]}, [V6 + "a/64"]),
    ],
)
def test_a_pool_gives_each_usable_address_once(site, api, pool, expected):
    site.configure(ip_pools={"p": pool})
    given = [api.claim(f"vm{n}", SMALL, ip_pool="p") for n in range(len(expected))]

    assert [placed(answer, "ip_cidr") for answer in given] == expected
    assert placed(given[0], "gateway") == pool.get("gateway")
    assert refusal(api.claim("more", SMALL, ip_pool="p")) == NO_IP
    assert "more" not in names(api)


@pytest.mark.both_databases
def test_a_whole_ipv6_network_is_never_listed(site, api):
    """Listing its 2**64 addresses would not end."""
    site.configure(ip_pools={"p": {"network": V6 + "/64", "gateway": V6 + "1"}})
    given = [placed(api.claim(name, SMALL, ip_pool="p"), "ip") for name in "xy"]
    assert given == [V6 + "2", V6 + "3"]


def test_unused_addresses_go_first_and_then_the_longest_free(api, clock):
    def take(name):
        return placed(api.claim(name, SMALL, ip_pool="prod"), "ip")

    taken = {name: take(name) for name in "xy"}
    for name in "yx":
        api.delete(f"/claims/{name}").ok()
        clock.advance(1)

    assert [take(name) for name in "uvw"] == [V4 + "12", taken["y"], taken["x"]]


def test_pools_that_overlap_or_are_edited_give_nothing_twice(site, api):
    def pool(first, last):
        return {"network": V4 + "0/24", "range": [f"{V4}{first}", f"{V4}{last}"]}

    site.configure(ip_pools={"p": pool(10, 11), "q": pool(10, 11)})
    assert [placed(api.claim(p, SMALL, ip_pool=p), "ip") for p in "pq"] == [V4 + "10", V4 + "11"]
    assert refusal(api.claim("r", SMALL, ip_pool="p")) == NO_IP
    site.configure(ip_pools={"p": pool(9, 11)})
    assert placed(api.claim("r", SMALL, ip_pool="p"), "ip") == V4 + "9"
