"""Disables the nodes of clusters that sync does not see. The next healthy round opens them again.

This is for those who read traits. Claims and candidates judge staleness for themselves.
"""

from placement.claims import cordons
from placement.config.settings import Settings
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model import places
from placement.scheduler.model import Provider
from placement.scheduler.names import DISABLED
from placement.store import clusters


def close(tx: Transaction, cluster: str, because: str) -> None:
    for node in _open_nodes(tx, cluster):
        cordons.disable(tx, node, because)


def close_unconfigured(ledger: Ledger, settings: Settings) -> None:
    with ledger.read() as reading:
        removed = clusters.known(reading.connection, settings).keys() - settings.cluster.keys()
        still_open = [name for name in removed if _open_nodes(reading, name)]
    for name in still_open:
        with ledger.write() as tx:
            close(tx, name, places.UNCONFIGURED)


def _open_nodes(tx: ReadTransaction, cluster: str) -> list[Provider]:
    return [node for node in places.nodes_of(tx.snapshot, cluster) if DISABLED not in node.traits]
