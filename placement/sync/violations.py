"""Telling of rules that have come to be broken, or mended: in events, and on their claims."""

from dataclasses import replace

from sqlalchemy import select

from placement.config.settings import Settings
from placement.ledger.transactions import Ledger
from placement.store import claim_rows, events
from placement.store.claim_rows import CLAIMS
from placement.store.clusters import CLUSTERS
from placement.store.violations import load_violations

_BATCH = 100
_LONGEST = 1000


def report(ledger: Ledger, settings: Settings, cluster: str, who: str) -> None:
    """Compare what the cluster's workloads break with what was told before."""
    with ledger.read() as reading:
        found = load_violations(reading, settings)
        [before] = CLUSTERS.all(reading.connection, name=cluster)
        flagged = select(CLAIMS.c.uuid, CLAIMS.c.violation).where(CLAIMS.c.violation.is_not(None))
        rows = reading.connection.execute(flagged.where(CLAIMS.c.cluster == cluster))
        told = {row.uuid: row.violation for row in rows}
    ours = [each for each in found if cluster in each.clusters]
    now = {(each.rule, each.kind, each.project): each for each in ours}
    old = {tuple(key) for key in before.violations}
    if now.keys() != old:
        with ledger.write() as tx:
            for each in (now[key] for key in now if key not in old):
                events.record(tx, who, "rule_broken", each.rule, each.message, each.project)
            for rule, _, project in sorted(old - now.keys(), key=repr):
                why = f"Nothing in {cluster} breaks it any more."
                events.record(tx, who, "rule_mended", str(rule), why, project)
            [stored] = CLUSTERS.all(tx.connection, name=cluster)
            CLUSTERS.save(tx.connection, replace(stored, violations=list(now)))
    messages: dict[str, str] = {}
    for each in ours:
        for workload in (w for w in each.workloads if w.claim and w.claim.cluster == cluster):
            text = f"{messages.get(workload.uuid, 'Its place breaks a rule.')} {each.message}"
            messages[workload.uuid] = text[:_LONGEST]
    changed = sorted({uuid for uuid, _ in messages.items() ^ told.items()})
    for start in range(0, len(changed), _BATCH):
        with ledger.write() as tx:
            some = CLAIMS.c.uuid.in_(changed[start : start + _BATCH])
            for claim in CLAIMS.where(tx.connection, some):
                claim_rows.save(tx, replace(claim, violation=messages.get(claim.uuid)))
