"""Disables the nodes of clusters that sync does not see. The next fit round opens them again.

This is for those who read traits. Claims and candidates judge staleness for themselves.
"""

from placement.claims import cordons
from placement.config.settings import Settings
from placement.ledger.books import Books, Reading, Transaction
from placement.model import places
from placement.scheduler.model import Provider
from placement.scheduler.names import DISABLED
from placement.store import clusters


def close(tx: Transaction, cluster: str, because: str) -> None:
    for node in _open_nodes(tx, cluster):
        cordons.disable(tx, node, because)


def close_unconfigured(books: Books, settings: Settings) -> None:
    with books.read() as reading:
        removed = clusters.known(reading.connection, settings).keys() - settings.cluster.keys()
        still_open = [name for name in removed if _open_nodes(reading, name)]
    for name in still_open:
        with books.write() as tx:
            close(tx, name, places.UNCONFIGURED)


def _open_nodes(tx: Reading, cluster: str) -> list[Provider]:
    return [node for node in places.nodes_of(tx.snapshot, cluster) if DISABLED not in node.traits]
