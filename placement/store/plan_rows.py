"""Plans that move guests, as they are stored. Their moves point at them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection

from placement.db.records import Records
from placement.db.tables.claims import plans

DRAIN, ROLL, REBALANCE = "drain", "roll", "rebalance"

Details = TypeVar("Details")


@dataclass(frozen=True, kw_only=True)
class StoredPlan(Generic[Details]):
    """A drain's is kept until its node is uncordoned, a cluster's until the next of its kind."""

    uuid: str
    kind: str
    node_uuid: str | None = None
    """Of a drain."""
    cluster: str | None = None
    """Of a plan for a whole cluster."""
    stopped: bool = False
    stuck: Mapping[str, str] = field(default_factory=dict)
    """By consumer UUID: why its latest planning found no move. See also `known_failure`."""
    details: Details
    """A `TypedDict` of its kind's own. The keys are stored, so they must not change."""
    created_at: float
    ended_at: float | None = None
    """Until then, a cluster's plan keeps every other from beginning."""


def known_failure(consumer_uuid: str) -> str:
    """Make the key in `stuck` for a failed start that the latest planning already knew of."""
    return f"start of {consumer_uuid}"


PLANS: Records[StoredPlan[Any]] = Records(plans, StoredPlan)


def drain_of(connection: Connection, node_uuid: str) -> StoredPlan[Any] | None:
    return PLANS.one(connection, kind=DRAIN, node_uuid=node_uuid)


def of_cluster(connection: Connection, cluster: str, kind: str) -> StoredPlan[Any] | None:
    """Find the cluster's latest plan of this kind, whether or not it has ended."""
    return PLANS.one(connection, kind=kind, cluster=cluster)


def under_way(connection: Connection, **equal: str) -> list[StoredPlan[Any]]:
    """List the plans for whole clusters that have not ended."""
    conditions = [plans.c[key] == value for key, value in equal.items()]
    open_ones = plans.c.cluster.is_not(None), plans.c.ended_at.is_(None)
    return PLANS.where(connection, *open_ones, *conditions)
