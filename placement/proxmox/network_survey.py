"""The part of a survey that reads the nodes' addresses and the SDN."""

from collections.abc import Collection, Mapping

from placement.proxmox import addresses
from placement.proxmox.addresses import Address, Subnets
from placement.proxmox.facts import Facts, at
from placement.proxmox.paths import node_path, vnet_path
from placement.proxmox.reader import Fact
from placement.proxmox.roll_call import RollCall
from placement.proxmox.view import Sdn

_LANE = "the SDN"


class NetworkSurvey:
    """Make it, fetch, call `want_details`, and fetch again."""

    def __init__(self, facts: Facts, nodes: RollCall) -> None:
        self._facts, self._nodes = facts, nodes
        self._vnets = facts.want("the vnets", addresses.read_vnets, lane=_LANE)
        self._networks: dict[str, Fact[frozenset[Address]]] = {}
        self._subnets: list[Fact[Subnets]] = []
        self._ipam: Fact[Mapping[int | None, frozenset[Address]]] = Fact({})

    def want_details(self) -> None:
        want = self._facts.want
        for node in self._nodes.status:
            read = at(f"{node_path(node)}/network", addresses.parse_node_addresses)
            reachable = not self._nodes.trouble(node)
            self._networks[node] = want(
                f"the addresses of {node}", read, lane=node, reachable=reachable
            )
        for vnet in self._vnets.value or ():
            subnets = at(f"{vnet_path(vnet)}/subnets", addresses.parse_subnets)
            self._subnets.append(want(f"the subnets of {vnet}", subnets, lane=_LANE))
        if self._vnets.value:  # Its entries come and go with guests.
            self._ipam = want("the IPAM", addresses.read_ipam, lane=_LANE, always=True)

    def node_addresses(self) -> dict[str, frozenset[Address] | None]:
        return {node: fact.value for node, fact in self._networks.items()}

    def leased_to(self, vmid: int) -> frozenset[Address] | None:
        entries = None if self._vnets.value is None else self._ipam.value
        return None if entries is None else entries.get(vmid, frozenset())

    def sdn(self, guests: Collection[int]) -> Sdn | None:
        subnets, entries = [fact.value for fact in self._subnets if fact.value], self._ipam.value
        if self._vnets.value is None or entries is None or len(subnets) < len(self._subnets):
            return None
        taken = [each.gateways for each in subnets]
        taken += [each for vmid, each in entries.items() if vmid not in guests]
        return Sdn(
            frozenset().union(*taken), frozenset().union(*(each.dhcp_ranges for each in subnets))
        )
