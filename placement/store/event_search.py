"""Finding the events of a node, a guest or a claim by what people call it."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, or_, tuple_

from placement.db.tables.claims import events
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.store.claim_rows import CLAIMS
from placement.store.events import newest
from placement.store.guest_rows import GUESTS


@dataclass(frozen=True)
class Subjects:
    """All that one name stands for in events and jobs."""

    names: frozenset[str]
    claims: frozenset[tuple[str, str]]
    """By project and name, since another project may use the same name for something else."""
    nodes: frozenset[str]
    """Events about other subjects name these in their text."""

    def has(self, project: str | None, subject: str) -> bool:
        return subject in self.names or (project, subject) in self.claims

    @property
    def condition(self) -> ColumnElement[bool]:
        padded = events.c.why + " "
        words = (f" {node}{end}" for node in self.nodes for end in (" ", ". ", ", ", ": "))
        return or_(
            events.c.subject.in_(self.names),
            tuple_(events.c.project, events.c.subject).in_(sorted(self.claims)),
            *(padded.contains(word, autoescape=True) for word in words),
        )


def subjects(tx: ReadTransaction, typed: str, only_project: str | None) -> Subjects:
    """Resolve a claim's, guest's or node's name, a VMID, or `cluster/vmid`."""
    connection, word = tx.connection, typed.lower()
    roots = list(filter(places.is_node, tx.snapshot.providers.values()))
    nodes = [n for n in roots if word in (n.name.lower(), places.node_name(n).lower())]
    clusters = {name for node in roots if (name := node.labels.get(places.CLUSTER))}
    cluster, _, number = word.rpartition("/")
    guests: set[tuple[str | None, int | None]] = set()
    if number.isascii() and number.isdigit() and len(number) <= 9:
        guests |= {(name, int(number)) for name in clusters if cluster in ("", name.lower())}
    named = GUESTS.where(connection, func.lower(GUESTS.c.name) == word)
    guests |= {(guest.cluster, guest.vmid) for guest in named}
    own = [CLAIMS.c.project == only_project] if only_project else []
    on_guest = tuple_(CLAIMS.c.cluster, CLAIMS.c.vmid).in_(list(guests))
    claims = CLAIMS.where(connection, on_guest | (func.lower(CLAIMS.c.name) == word), *own)
    guests |= {(claim.cluster, claim.vmid) for claim in claims if claim.vmid}
    return Subjects(
        frozenset([typed, *(n.name for n in nodes), *(f"{c}/{vmid}" for c, vmid in guests)]),
        frozenset((claim.project, claim.name) for claim in claims),
        frozenset(map(places.node_name, nodes)),
    )


def cordon_reason(connection: Connection, node: str) -> str | None:
    """Return what was said when the node, by its provider's name, was last cordoned."""
    found = newest(connection, 1, subject=node, action="cordoned")
    return found[0].why if found else None
