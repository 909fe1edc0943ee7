"""Adopting all the guests that a selector finds."""

from dataclasses import dataclass

from placement.claims import adoption
from placement.claims.quotas import QuotaExceeded, TooManyGuests
from placement.config.section import setting, table
from placement.config.selector import Selector
from placement.config.settings import Settings, look_up
from placement.errors import Conflict, Invalid
from placement.forms import Text
from placement.ledger.transactions import ReadTransaction
from placement.model.guest import Guest
from placement.model.order import Order
from placement.model.request import parse
from placement.operations import admission
from placement.operations.batches import MOST
from placement.store import guest_rows
from placement.store.claim_rows import CLAIMS


@dataclass(frozen=True, kw_only=True)
class AdoptionRequest:
    match: Selector = setting(table(Selector), about="As in a rule.")
    cluster: str | None = setting(Text(), None, about="Only in this cluster.")


def orders(
    tx: ReadTransaction, settings: Settings, request: AdoptionRequest, project: str, who: str
) -> tuple[list[Order], list[tuple[Guest, str]]]:
    """Make an order for each guest that can be adopted. Also gives the others, with the reason."""
    named = request.cluster and look_up("cluster", request.cluster, settings.cluster)[0]
    equal = {"cluster": named} if named else {}
    found = guest_rows.page(tx.connection, None, ("", 0), request.match, template=False, **equal)
    reasons = {g.label: adoption.why_not_free(tx, g) for g in found if g.missing_since is None}
    if (count := sum(why is None for why in reasons.values())) > MOST:
        raise Invalid(f"{count:,} guests match, and {MOST} can be adopted at once. Select fewer.")
    made: dict[str, Order] = {}
    skipped = []
    for guest in (each for each in found if each.label in reasons):
        if why := reasons[guest.label]:
            skipped.append((guest, why))
            continue
        own = guest.name or "guest"
        names = (guest.name, f"{own}-{guest.vmid}", f"{own}-{guest.cluster}-{guest.vmid}")
        free = (n for n in names if n and not (n in made or _is_taken(tx, project, n)))
        try:
            if (name := next(free, None)) is None:
                raise Conflict(f"The project has a claim {names[-1]}. Adopt it under another name.")
            sent = {"adopt": guest.vmid, "cluster": guest.cluster}
            sent |= adoption.sizes_of(tx.snapshot, guest)
            order = Order(project, name, who, parse(sent), sent)
            admission.decide(tx, settings, order)
        except (QuotaExceeded, TooManyGuests):
            raise
        except (Conflict, Invalid) as refusal:
            skipped.append((guest, refusal.detail))
        else:
            made[name] = order
    return list(made.values()), skipped


def _is_taken(tx: ReadTransaction, project: str, name: str) -> bool:
    return CLAIMS.one(tx.connection, project=project, name=name) is not None
