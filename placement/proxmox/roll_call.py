"""Which nodes answer in this round. Nothing more is asked of one that does not."""

from placement.proxmox.facts import Facts, at
from placement.proxmox.listing import Listing
from placement.proxmox.node_replies import parse_node_status
from placement.proxmox.paths import node_path


class RollCall:
    """Making one queues its reads. It can be asked once they are fetched."""

    def __init__(self, listing: Listing, facts: Facts) -> None:
        self._facts = facts
        rows, members = listing.resources.nodes, listing.membership
        self.online = members.online if members else {r.name for r in rows if r.status != "offline"}
        self.status = {
            name: facts.want(
                f"the status of {name}",
                at(f"{node_path(name)}/status", parse_node_status),
                lane=name,
                always=True,
                reachable=name in self.online,
            )
            for name in sorted(row.name for row in rows)
        }

    def trouble(self, node: str) -> str | None:
        if node not in self.online or node not in self.status:
            return f"{node} is offline"
        if self._facts.stalled(node):
            return f"{node} is hanging"
        error = self.status[node].error
        return str(error) if error else None

    def answering(self) -> list[str]:
        return [node for node in self.status if not self.trouble(node)]
