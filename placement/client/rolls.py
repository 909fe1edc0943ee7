"""Taking a cluster's nodes through their maintenance, one after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from placement.client.connection import Connection, given
from placement.client.node_results import DrainMove, LeftBehind, Shutdown
from placement.client.reading import Result
from placement.client.waiting import wait_for


@dataclass(frozen=True, kw_only=True)
class RollStep(Result):
    node: str
    state: str
    """`planned`, the roll's `stage` while it is here, or `done`."""
    moves: tuple[DrainMove, ...]
    returns: tuple[DrainMove, ...]
    stuck: tuple[Shutdown, ...]
    not_returned: tuple[LeftBehind, ...]


@dataclass(frozen=True, kw_only=True)
class Roll(Result):
    cluster: str
    state: str
    """`idle`, `running`, `waiting`, `needs_consent`, `failed`, `stopped` or `done`.

    A dry run's is `planned` or `stuck`.
    """
    steps: tuple[RollStep, ...]
    node: str | None = None
    stage: str | None = None
    message: str | None = None
    migrate: bool = False
    pauses: tuple[str, ...] = ()
    dry_run: bool = False

    @property
    def commands(self) -> list[DrainMove]:
        """The moves that it waits for you to make."""
        moves = (move for step in self.steps for move in (*step.moves, *step.returns))
        return [each for each in moves if each.state == "held" and each.command]


class RollCalls(Connection):
    def roll(
        self,
        cluster: str,
        *,
        nodes: Sequence[str] | None = None,
        migrate: bool = False,
        return_guests: bool = True,
        stuck: str | None = None,
        reboot: bool = False,
        expect_reboot: bool = False,
        ha_maintenance: bool = False,
        pauses: Sequence[str] | None = None,
        trust_quorum: bool = False,
        storage: str | None = None,
        bwlimit: int | None = None,
        reason: str | None = None,
        dry_run: bool = False,
    ) -> Roll:
        """Begin to empty each node in turn, let the work be done, and bring its guests back."""
        body = given(nodes=nodes, migrate=migrate, return_guests=return_guests, stuck=stuck)
        body |= given(reboot=reboot, expect_reboot=expect_reboot, ha_maintenance=ha_maintenance)
        body |= given(pauses=pauses, trust_quorum=trust_quorum)
        body |= given(storage=storage, bwlimit=bwlimit, reason=reason)
        path, query = ("clusters", cluster, "roll"), {"dry_run": dry_run}
        return self._call("POST", *path, query=query, body=body).one(Roll)

    def get_roll(self, cluster: str) -> Roll:
        return self._call("GET", "clusters", cluster, "roll").one(Roll)

    def wait_for_roll(
        self,
        cluster: str,
        *,
        until_commands: bool = True,
        timeout: float | None = None,
        on_poll: Callable[[Roll], object] | None = None,
    ) -> Roll:
        """Wait until it has ended or needs you: at a pause, after a failure, or with `commands`."""

        def unfinished(found: Roll) -> str | None:
            if found.state != "running" or (until_commands and found.commands):
                return None
            if on_poll:
                on_poll(found)
            return "being rolled"

        return wait_for(
            f"The cluster {cluster}",
            lambda: self.get_roll(cluster),
            unfinished,
            timeout=timeout,
            longest_outage=self._timeout,
        )

    def continue_roll(
        self,
        cluster: str,
        *,
        node: str | None = None,
        stage: str | None = None,
        again: bool = False,
    ) -> Roll:
        """End a pause, or try again after a failure. `node` and `stage` make a repeat harmless.

        With `again` no pause is ended: before the work, the node is checked once more.
        """
        path = "clusters", cluster, "roll", "continue"
        return self._call("POST", *path, body=given(node=node, stage=stage, again=again)).one(Roll)

    def stop_roll(self, cluster: str) -> Roll:
        """End it where it is. Its node stays cordoned."""
        return self._call("DELETE", "clusters", cluster, "roll").one(Roll)
