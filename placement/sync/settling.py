"""When a guest that is not where it was meant to be counts as living there."""

from placement.model.guest import Guest
from placement.sync.observation import SyncContext


def settling(
    context: SyncContext, guest: Guest, *, at_home: bool, may_follow: bool = True
) -> Guest:
    """The guest, `settled` once it is seen unlocked at home, or for long enough anywhere else.

    Until then it may be a clone that is still on its template's node. From then on, it is
    followed at once wherever it goes.
    """
    if guest.tracking.settled:
        return guest
    since = guest.tracking.astray_since or context.now
    if guest.facts.lock or not (at_home or may_follow):
        return guest.tracked(astray_since=None)
    if at_home or context.restored or context.now - since >= context.settings.follow_after:
        return guest.tracked(astray_since=None, settled=True)
    return guest.tracked(astray_since=since)
