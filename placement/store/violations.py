"""The rules that are broken now, in every cluster."""

from placement.config.settings import Settings
from placement.ledger.transactions import ReadTransaction
from placement.model.census import UNSYNCED
from placement.model.state import ClusterState
from placement.planning.violations import Violation, in_censuses
from placement.store.census import load_census


def load_violations(
    tx: ReadTransaction, settings: Settings, *, with_unsynced: bool = False
) -> list[Violation]:
    names = [*settings.cluster, *([UNSYNCED] if with_unsynced else [])]
    state = ClusterState(tx.snapshot, settings, tx.vocabulary)
    return in_censuses(state, [load_census(tx, name) for name in names]) if names else []
