"""The sign-in cookie: a token's name and an expiry, signed with the hash of that token.

It is not the token, so it is worth nothing at the API. No worker has to remember it, and it ends
with its token.
"""

import re
from hashlib import sha256

from itsdangerous import Signer

from placement.service import Service
from placement.tokens import Caller, digest

NAME = "placement_session"
LIFETIME = 12 * 3600
_FORM = re.compile(r"((?:[0-9a-f]{2}){1,1024})\.([0-9]{1,12})\.[A-Za-z0-9_-]+")


def issue(caller: Caller, secret: str, now: float) -> str:
    text = f"{caller.name.encode().hex()}.{int(now) + LIFETIME}"
    return _signer(digest(secret)).sign(text).decode()


def identify(service: Service, cookie: str) -> Caller | None:
    match = _FORM.fullmatch(cookie)
    if not match or int(match[2]) < service.ledger.clock():
        return None
    name = bytes.fromhex(match[1]).decode(errors="replace").replace("\0", "")
    for caller, key in service.digests_of(name):
        if _signer(key).validate(cookie):
            return caller
    return None


def _signer(key: str) -> Signer:
    # Not TimestampSigner: it refuses a new cookie from a replica whose clock is a second ahead.
    return Signer(key, salt=NAME, key_derivation="hmac", digest_method=sha256)
