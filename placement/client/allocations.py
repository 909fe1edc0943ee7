"""The Placement routes, for orchestrators that keep consumers of their own."""

from collections.abc import Collection, Mapping
from typing import Any
from uuid import UUID

from placement.client.connection import VERSION, Connection, given
from placement.client.errors import (
    AllocationMoveFailed,
    Conflict,
    InvalidRequest,
    NotEnoughResources,
    ServiceUnavailable,
)
from placement.client.reading import read
from placement.client.results import Allocations, Candidate, Candidates, Consumer

_RACE = "placement.concurrent_update"
_NO_CAPACITY = ("placement.undefined_code", "placement.set_aside")
_CHANGED, _VANISHED = "one of them changed since it was read", "the source holds nothing"
_UNTYPED = "unknown"
_LAST_VERSION_WITHOUT_TYPES = "1.37"


class AllocationCalls(Connection):
    def candidates(
        self,
        resources: Mapping[str, int] | None = None,
        *,
        required: Collection[str] | None = None,
        strategy: str | None = None,
        limit: int | None = None,
        explain: bool = False,
        **parameters: Any,
    ) -> Candidates:
        """List the ways to serve a request, best first. Nothing is held.

        `parameters` are further query parameters: a mapping is sent as `A:1,B:2`, a list repeated.
        """
        query = given(resources=resources, required=required, strategy=strategy, limit=limit)
        query |= {"explain": explain, **parameters}
        reply = self._call("GET", "allocation_candidates", query=query)
        items = [
            read(Candidate, each, allocations=_amounts(each["allocations"]), score=score)
            for each, score in zip(reply["allocation_requests"], reply["scores"], strict=True)
        ]
        return reply.one(Candidates, items=items)

    def get_consumer(self, uuid: str | UUID) -> Consumer:
        """Return what a consumer holds now; nothing, if it does not exist."""
        reply = self._call("GET", "allocations", uuid)
        return reply.one(Consumer, uuid=str(uuid), allocations=_amounts(reply["allocations"]))

    def claim_resources(
        self,
        consumer_uuid: str | UUID,
        resources: Mapping[str, int] | None = None,
        *,
        project_id: str,
        user_id: str,
        consumer_type: str = "INSTANCE",
        consumer_generation: int | None = None,
        max_attempts: int = 3,
        **query: Any,
    ) -> Candidate:
        """Give a consumer the best candidate, or the next if that has filled. Returns the one.

        `query` is as for `candidates`. To replace what a consumer holds, give its generation.
        """
        _check_attempts(max_attempts)
        consumer = {
            "project_id": project_id,
            "user_id": user_id,
            "consumer_type": consumer_type,
            "consumer_generation": consumer_generation,
        }
        waiting: list[Candidate] = []
        for left in range(max_attempts, 0, -1):
            waiting = waiting or self._some_candidates(resources, {"limit": left, **query})
            candidate = waiting.pop(0)
            body = {"allocations": _holdings(candidate.allocations), **consumer}
            try:
                self._call("PUT", "allocations", consumer_uuid, body=body)
            except Conflict as conflict:
                if conflict.code not in _NO_CAPACITY and not _is_provider_conflict(conflict):
                    raise
                last = conflict
            else:
                return candidate
        detail = f"Each candidate had filled, and max_attempts is {max_attempts}. {last.detail}"
        raise NotEnoughResources(detail, {**last.raw, "can_ever_fit": True}) from last

    def move_allocations(
        self,
        source: str | UUID | Consumer,
        target: str | UUID | Consumer,
        *,
        consumer_type: str | None = None,
        max_attempts: int = 3,
    ) -> None:
        """In one write, empty `source` and make what it held all that `target` holds.

        A `Consumer` from `get_consumer` brings the generation that it had then, so a change since
        raises `AllocationMoveFailed`, and repeating a move that went through succeeds.
        """
        _check_attempts(max_attempts)
        if _uuid(source).lower() == _uuid(target).lower():
            raise InvalidRequest("The source and the target are the same consumer.")
        now = self.get_consumer(_uuid(source)), self.get_consumer(_uuid(target))
        giver = source if isinstance(source, Consumer) else now[0]
        taker = target if isinstance(target, Consumer) else now[1]
        try:
            # A consumer that was deleted and made again can be back at the same generation.
            if not giver.allocations or list(map(_state, now)) != [_state(giver), _state(taker)]:
                raise _move_failed(giver, taker, _CHANGED if now[0].allocations else _VANISHED)
            self._hand_over(giver, taker, consumer_type, max_attempts)
        except (AllocationMoveFailed, ServiceUnavailable):
            # A target first read after the source was gone says nothing of how it was before.
            before = taker if taker is target or now[0].allocations else None
            if not self._went_through(giver, taker.uuid, before):
                raise

    def _some_candidates(
        self, resources: Mapping[str, int] | None, query: dict[str, Any]
    ) -> list[Candidate]:
        # Explaining costs a second pass, so it is asked for only when nothing fits.
        explaining: dict[str, Any] = {**query, "explain": True}
        found = self.candidates(resources, **query) or self.candidates(resources, **explaining)
        if not found:
            why = found.raw["explanation"]
            raise NotEnoughResources(
                f"No node can take this. {why['summary']}.", {"explanation": why}
            )
        return list(found)

    def _hand_over(
        self, giver: Consumer, taker: Consumer, consumer_type: str | None, attempts: int
    ) -> None:
        keeps = taker if taker.allocations else giver
        kind = consumer_type or keeps.consumer_type
        typed = {} if kind in (None, _UNTYPED) else {"consumer_type": kind}
        body = {
            consumer.uuid: {
                "allocations": _holdings(held),
                "consumer_generation": consumer.consumer_generation,
                "project_id": owner.project_id,
                "user_id": owner.user_id,
                **typed,
            }
            for consumer, held, owner in ((giver, {}, giver), (taker, giver.allocations, keeps))
        }
        version = VERSION if typed else _LAST_VERSION_WITHOUT_TYPES
        for left in reversed(range(attempts)):
            try:
                self._call("POST", "allocations", body=body, version=version)
                return
            except Conflict as conflict:
                if conflict.code == _RACE and not _is_provider_conflict(conflict):
                    raise _move_failed(giver, taker, _CHANGED, conflict.raw) from conflict
                if conflict.code != _RACE or not left:
                    raise

    def _went_through(self, giver: Consumer, target: str, before: Consumer | None) -> bool:
        """Return whether the source is gone, and the target's one write since gave it what the
        source held.
        """
        if not giver.allocations or self.get_consumer(giver.uuid).allocations:
            return False
        generation, held = _state(self.get_consumer(target))
        one_write = before is None or generation == (before.consumer_generation or 0) + 1
        return one_write and held == giver.allocations


def _is_provider_conflict(conflict: Conflict) -> bool:
    # Both races have one code. These words are how every Placement client tells them apart.
    return conflict.code == _RACE and "consumer generation conflict" not in conflict.detail


def _move_failed(
    giver: Consumer, taker: Consumer, cause: str, raw: Mapping[str, Any] | None = None
) -> AllocationMoveFailed:
    return AllocationMoveFailed(f"Nothing moved from {giver.uuid} to {taker.uuid}: {cause}.", raw)


def _check_attempts(max_attempts: int) -> None:
    if max_attempts < 1:
        raise InvalidRequest("max_attempts must be 1 or more.")


def _uuid(consumer: str | UUID | Consumer) -> str:
    return consumer.uuid if isinstance(consumer, Consumer) else str(consumer)


def _state(consumer: Consumer) -> tuple[int | None, Allocations]:
    return consumer.consumer_generation, consumer.allocations


def _amounts(holdings: Mapping[str, Any]) -> Allocations:
    return {uuid: holding["resources"] for uuid, holding in holdings.items()}


def _holdings(allocations: Allocations) -> dict[str, Any]:
    return {uuid: {"resources": resources} for uuid, resources in allocations.items()}
