"""The actions of events. They are stored, and shown to users."""

from typing import Literal, get_args

Action = Literal[
    # Of a claim.
    "queued", "claimed", "changed", "extended", "created", "bound", "flagged", "lapsed", "retaken",
    "failed", "adopted", "overstayed", "destroying", "destroyed", "spared", "released",
    # Of a guest.
    "move_begun", "move_confirmed", "move_reverted", "move_failed", "migration_queued",
    "drain_stuck", "shut_down", "started_again", "start_failed", "followed",
    "linked", "unlinked", "vanished",
    # Of a node.
    "cordoned", "uncordoned", "drain_planned", "drain_stopped", "rebooted", "set_aside",
    "taken_back",
    # Of a reservation.
    "reservation_booked", "reservation_changed", "reservation_started", "reservation_extended",
    "reservation_cancelled", "reservation_ended", "reservation_overstayed", "reservation_moved",
    "reservation_at_risk", "reservation_safe",
    # Of a rule, a group, or a claim's own request.
    "rule_broken", "rule_mended",
    # Of a cluster, or the service.
    "sync_failing", "sync_recovered", "cluster_forgotten", "unread_skipped", "paused", "resumed",
    "rebalance_planned", "rebalance_stopped", "rebalance_ended",
    "roll_planned", "roll_waiting", "roll_continued", "roll_failed", "roll_stopped", "roll_ended",
]  # fmt: skip
ACTIONS: tuple[Action, ...] = get_args(Action)
