"""When a guest that is not where it was meant to be counts as living there."""

from dataclasses import replace

from placement.model.guest import Guest
from placement.sync.sighting import Scene


def settling(scene: Scene, guest: Guest, *, at_home: bool, may_follow: bool = True) -> Guest:
    """The guest, `settled` once it is seen unlocked at home, or for long enough anywhere else.

    Until then it may be a clone that is still on its template's node. From then on, it is
    followed at once wherever it goes.
    """
    if guest.details.get("settled"):
        return guest
    details = dict(guest.details)
    since = details.pop("astray_since", scene.now)
    if details["lock"] or not (at_home or may_follow):
        pass
    elif at_home or scene.restored or scene.now - since >= scene.settings.follow_after:
        details["settled"] = True
    else:
        details["astray_since"] = since
    return replace(guest, details=details)
