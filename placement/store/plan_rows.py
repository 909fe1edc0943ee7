"""Plans that move guests, as they are stored. Their moves point at them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlalchemy import Connection

from placement.db.records import Records
from placement.db.tables.claims import plans

DRAIN = "drain"


@dataclass(frozen=True, kw_only=True)
class StoredPlan:
    """A drain's is kept until its node is uncordoned."""

    uuid: str
    kind: str
    node_uuid: str
    stopped: bool = False
    stuck: Mapping[str, str] = field(default_factory=dict)
    """By consumer UUID: why its latest planning found no move. See also `known_failure`."""
    created_at: float


def known_failure(consumer_uuid: str) -> str:
    """Make the key in `stuck` for a failed start that the latest planning already knew of."""
    return f"start of {consumer_uuid}"


PLANS = Records(plans, StoredPlan)


def drain_of(connection: Connection, node_uuid: str) -> StoredPlan | None:
    return PLANS.one(connection, kind=DRAIN, node_uuid=node_uuid)
