"""The sign-in cookie: a token's name and an expiry, signed with the hash of that token.

It is not the token, so it is worth nothing at the API. No worker has to remember it, and it ends
with its token.
"""

import hmac
import re

from placement.service import Service
from placement.tokens import Caller, digest

NAME = "placement_session"
LIFETIME = 12 * 3600
_FORM = re.compile(r"((?:[0-9a-f]{2}){1,1024})\.([0-9]{1,12})\.[0-9a-f]{64}")


def issue(caller: Caller, secret: str, now: float) -> str:
    return _signed(caller.name, int(now) + LIFETIME, digest(secret))


def identify(service: Service, cookie: str) -> Caller | None:
    match = _FORM.fullmatch(cookie)
    if not match or (expiry := int(match[2])) < service.books.clock():
        return None
    name = bytes.fromhex(match[1]).decode(errors="replace").replace("\0", "")
    for caller, key in service.digests_of(name):
        if hmac.compare_digest(cookie, _signed(name, expiry, key)):
            return caller
    return None


def _signed(name: str, expiry: int, key: str) -> str:
    text = f"{name.encode().hex()}.{expiry}"
    return f"{text}.{hmac.digest(key.encode(), text.encode(), 'sha256').hex()}"
