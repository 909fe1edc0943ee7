"""Which workloads a hard rule keeps on one node."""

from collections.abc import Iterable

from placement.config.settings import Settings
from placement.model.workload import Rule, Workload


def must_stay_together(settings: Settings, workloads: Iterable[Workload]) -> list[list[Workload]]:
    """Give each workload once, with all those that it must stay with."""
    sets: list[tuple[set[Rule], list[Workload]]] = []
    for workload in workloads:
        rules = {rule for rule in workload.rules(settings) if rule.shares_a_node}
        members = [workload]
        for joined in [each for each in sets if each[0] & rules] if rules else ():
            sets.remove(joined)
            rules, members = rules | joined[0], joined[1] + members
        sets.append((rules, members))
    return [members for _, members in sets]
