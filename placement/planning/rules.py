"""The constraints of rules: a claim's group, the operator's rules, and HA's between guests."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from placement.errors import Conflict
from placement.model import places
from placement.model.state import ClusterState
from placement.model.workload import Member, Rule
from placement.planning.demand import Demand, Mode, NamedRestriction
from placement.scheduler import wording
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot


def required(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    snapshot, settings, pools = state.snapshot, state.settings, state.settings.pool_names
    for name in sorted({*demand.selected_by(settings), *_of_template(state, demand)}):
        terms, rule = settings.rules[name].terms, partial(NamedRestriction, name=name, scope="")
        for clause in terms.required:
            reason = f"{wording.lacking(clause, pools)}, which the rule {name} requires"
            yield rule("rule", reason, with_any_trait(snapshot, clause))
        for trait in sorted(terms.forbidden):
            having = with_any_trait(snapshot, frozenset([trait]))
            reason = f"{wording.having(trait, pools)}, which the rule {name} forbids"
            yield rule("rule", reason, having, keep=False)


def pinned(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if demand.leaves and (name := pinned_by(state, demand)):
        yield Restriction("rule", f"closed to it, as the rule {name} pins it", frozenset())


def pinned_by(state: ClusterState, demand: Demand) -> str | None:
    names = demand.selected_by(state.settings)
    return next((name for name in names if state.settings.rules[name].pinned), None)


def affinity(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    """Hard policies. A moving member bars both its nodes, or draws to its target."""
    for rule in demand.rules(state.settings):
        if (theirs := state.policies.get(rule, rule.terms)) != rule.terms:
            raise Conflict(
                f"The group {rule.name} has the policy {theirs}, not {rule.terms}.",
                code="placement.group_policy_differs",
            )
        if not rule.hard:
            continue
        named = partial(NamedRestriction, rule.kind, name=rule.name, scope=rule.scope)
        if rule.across:
            reason = f"without the label {rule.across}, which {rule} goes by"
            yield named(reason, frozenset(places.domains(state.snapshot, rule.across)))
        if others := state.others(rule, demand.workload):
            judge = _across if rule.across else _by_node
            if found := judge(state, demand, rule, others):
                yield named(found[0], frozenset(found[1]), rule.together, rule.kind != "ha_rule")


def penalties(state: ClusterState, demand: Demand) -> Counter[str]:
    """Count the soft policies against each node."""
    found: Counter[str] = Counter()
    for rule in (each for each in demand.rules(state.settings) if not each.hard):
        nodes = Counter(n for each in state.others(rule, demand.workload) for n in each.nodes)
        domains = places.domains(state.snapshot, rule.across) if rule.across else {}
        counts = Counter(domains.get(node) for node in nodes.elements())
        for node in {*nodes, *domains}:
            count = counts[domains[node]] if node in domains else nodes[node]
            found[node] += -count if rule.together else count
    return found


def with_any_trait(snapshot: Snapshot, traits: frozenset[str]) -> frozenset[str]:
    index = snapshot.index
    return snapshot.cached(
        ("having", traits), lambda: frozenset(index.uuid_objects[index.with_any_trait(traits)])
    )


Verdict = tuple[str, Collection[str]] | None
"""A reason, and the nodes that the rule keeps to or bars."""


def _by_node(state: ClusterState, demand: Demand, rule: Rule, others: Sequence[Member]) -> Verdict:
    nodes = {n for each in others for n in (each.nodes[-1:] if rule.together else each.nodes)}
    is_split = rule.together and len(nodes) > 1
    if rule.kind == "ha_rule":
        whom = " or ".join(sorted(each.label for each in others)[:5])
        reason = f"{'away from' if rule.together else 'holding'} {whom}, against {rule}"
        return reason, () if is_split else nodes  # HA wants it beside every one of them.
    if closed := _while_moving(demand, rule, [each for each in others if each.target]):
        return closed
    where = "away from" if rule.together else "already holding a member of"
    # In an audit, a group that is split into pairs must not pass.
    return f"{where} {_named(rule)}", () if is_split and demand.mode is Mode.AUDIT else nodes


def _across(state: ClusterState, demand: Demand, rule: Rule, others: Sequence[Member]) -> Verdict:
    domains = places.domains(state.snapshot, str(rule.across))
    if not rule.together:
        taken = {domains.get(node) for each in others for node in each.nodes}
        reason = f"in a {rule.across} that already holds a member of {_named(rule)}"
        return reason, [node for node, domain in domains.items() if domain in taken]
    crossing = [each for each in others if len(set(map(domains.get, each.nodes))) > 1]
    if closed := _while_moving(demand, rule, crossing):
        return closed
    own = state.members.get(rule, {}).get(demand.workload.uuid)
    # Counted with itself, so that all members of a split group agree on where to gather.
    home = _most_common(
        domains, [*others, own] if own and demand.mode is not Mode.RESTART else others
    )
    if home is None:
        return None
    reason = f"outside the {rule.across} of {_named(rule)}"
    return reason, [node for node, domain in domains.items() if domain == home]


def _while_moving(demand: Demand, rule: Rule, moving: Sequence[Member]) -> Verdict:
    """Keep a newcomer waiting, since either end of the move may turn out to be the wrong one."""
    if rule.together and moving and not demand.leaves:
        whom = moving[0].label if rule.kind == "group" else "a member"
        return f"closed while {whom} is moving, to {_named(rule)}", ()
    return None


def _most_common(domains: Mapping[str, str], members: Sequence[Member]) -> str | None:
    counts = Counter(domains[m.nodes[-1]] for m in members if m.nodes[-1] in domains)
    return min(counts, key=lambda domain: (-counts[domain], domain), default=None)


def _named(rule: Rule) -> str:
    return f"the {rule.policy} {rule.kind} {rule.name}"


def _of_template(state: ClusterState, demand: Demand) -> Iterator[str]:
    """Name the rules that will select a clone by the tags that it inherits."""
    request = demand.request
    if not (state.settings.rules and request and request.source) or demand.workload.guest:
        return
    if request.create and "tags" in request.create.options:
        return
    for each in state.templates:
        if request.source.lower() in (str(each.vmid), (each.name or "").lower()):
            who = demand.workload.identity._replace(tags=each.identity.tags)
            yield from state.settings.rulebook.selecting(who)
