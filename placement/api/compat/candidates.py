"""Allocation candidates."""

import logging
import threading
from dataclasses import replace
from typing import Any

from placement.api.compat.candidate_query import CandidateQuery, to_query
from placement.api.compat.candidate_reply import AllocationCandidates, render
from placement.api.routing import Call, Reply, route
from placement.api.versions import LATEST
from placement.config.scheduling import overridden
from placement.ledger.vocabulary import Kind
from placement.model.state import ClusterState
from placement.operations import spare
from placement.planning import projects
from placement.planning.failover import changes
from placement.planning.failover.admission import Admission
from placement.scheduler.explain import explain_choice
from placement.scheduler.query import Preference, Query
from placement.scheduler.search import Candidates, search
from placement.store import clusters
from placement.tokens import Role

log = logging.getLogger(__name__)

_SEARCHES = threading.BoundedSemaphore(4)
"""More at once would be no faster, and large ones take tens of megabytes each."""


@route(
    "GET",
    "/allocation_candidates",
    Role.READER,
    since=10,
    default_version=LATEST,
    query=CandidateQuery,
    reuses_query=True,
    reply=AllocationCandidates,
    errors={400: "A name is unknown, or the search is too large (`placement.search_too_large`)."},
    heavy=True,
)
def list_candidates(call: Call) -> Reply:
    """List the ways to serve a request, best first. Nothing is held.

    With no version header this route answers as the latest version.
    """
    state, settings, given = call.state, call.settings, call.query
    query = to_query(given, call.version, state.vocabulary)
    state.vocabulary.check(Kind.CLASS, [*given.get("weights", ()), *given.get("keep_room_for", ())])
    if query.skip_disabled != "none":
        stale = clusters.stale_restrictions(call.ledger, state.snapshot)
        query = replace(query, restrictions=stale) if stale else query
    if call.caller.only_project in settings.quotas:
        query = projects.limited(query, state.snapshot, settings, call.caller.project)
    preference = overridden(settings.scheduler.preference, given)
    cap = settings.scheduler.max_candidates
    with _SEARCHES:
        if spare.is_kept(settings):
            found = _keeping_spare(call, query, preference)
        else:
            found = search(state.snapshot, query, preference, given.get("limit"), cap)
    more: dict[str, Any] = {}
    if found.truncated:
        more["truncated"] = True
        log.info("The cap of %d candidates cut a reply short.", cap)
    if given.get("explain"):
        more["explanation"] = explain_choice(found, preference)
    return Reply(render(found, call.version, more))


def _keeping_spare(call: Call, query: Query, preference: Preference) -> Candidates:
    """Search, leaving out the candidates whose allocation `tolerate_node_failures` would refuse."""
    settings = call.settings
    with call.ledger.read() as reading:
        state = spare.guarded(reading, ClusterState(reading.snapshot, settings, reading.vocabulary))
    cap = settings.scheduler.max_candidates
    return Admission(state).sift(
        lambda limit: search(state.snapshot, query, preference, limit, cap),
        lambda found, index: changes.of_consumer(found.allocations(index)),
        call.query.get("limit"),
    )
