"""The client: one connection, and every family of calls."""

from placement.client.allocations import AllocationCalls
from placement.client.claim_candidates import ClaimCandidateCalls
from placement.client.claims import ClaimCalls
from placement.client.failover import FailoverCalls
from placement.client.moves import MoveCalls
from placement.client.nodes import NodeCalls
from placement.client.rebalance import RebalanceCalls
from placement.client.reports import ReportCalls
from placement.client.reservations import ReservationCalls
from placement.client.rolls import RollCalls
from placement.client.teams import TeamCalls


class Client(
    ClaimCalls,
    ClaimCandidateCalls,
    MoveCalls,
    NodeCalls,
    FailoverCalls,
    RebalanceCalls,
    RollCalls,
    TeamCalls,
    ReservationCalls,
    AllocationCalls,
    ReportCalls,
):
    """Talks to one pve-placement service. Threads may share it.

    Every call returns a result or raises a `PlacementError`.
    """
