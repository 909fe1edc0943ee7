"""Who is calling, and whether they may."""

from contextlib import suppress

from flask import Request

from placement.api.dashboard import cookie
from placement.errors import Forbidden, Unauthorized
from placement.service import Service
from placement.tokens import Caller, Role

ANONYMOUS = Caller("anonymous", Role.READER, "")


def authorize(request: Request, service: Service, least: Role | None, page: bool = False) -> Caller:
    if least is None:
        return ANONYMOUS
    secret = _secret(request)
    if secret:
        caller = service.identify(secret)
    elif page and cookie.NAME in request.cookies:
        caller = cookie.identify(service, request.cookies[cookie.NAME])
    else:
        raise Unauthorized(
            "Send a token, as 'X-Auth-Token: TOKEN' or 'Authorization: Bearer TOKEN'."
        )
    if caller is None:
        raise Unauthorized("This token is unknown, or was revoked.")
    if caller.role < least:
        raise Forbidden(
            f"This needs the role {least}, and the token {caller.name} has {caller.role}."
        )
    return caller


def identify(request: Request, service: Service) -> Caller:
    """Return the caller of a route that needs no token. A bad token counts as none."""
    secret = _secret(request)
    with suppress(Unauthorized):
        return (service.identify(secret) if secret else None) or ANONYMOUS
    return ANONYMOUS


def _secret(request: Request) -> str:
    secret: str = request.environ.get("HTTP_X_AUTH_TOKEN", "").strip()
    if secret:
        return secret
    scheme, _, secret = request.environ.get("HTTP_AUTHORIZATION", "").strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""
