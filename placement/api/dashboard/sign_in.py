"""Signing in and out."""

import re

from flask import request
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.http import dump_cookie

from placement.api.dashboard import cookie
from placement.api.dashboard.layout import home, page, sign_in_form
from placement.api.routing import Call, Reply
from placement.errors import Forbidden, Invalid, Unauthorized

_OUR_PAGE = re.compile(r"/ui(/[\w/-]*(\?[\w%&=+.~-]*)?)", re.ASCII)
_FOREIGN = "The form was sent from another site."


@page("/sign-in", role=None)
def sign_in_page(_: Call) -> Reply:
    """Show the form that asks for a token."""
    return sign_in_form()


@page(
    "/sign-in",
    "POST",
    None,
    statuses=(303,),
    errors={401: "The token is unknown, or was revoked.", 403: _FOREIGN},
)
def sign_in(call: Call) -> Reply:
    """Trade the form field `token` for a cookie that opens the dashboard, and nothing else."""
    _check_origin()
    try:
        secret, onward = request.form.get("token", "").strip(), request.form.get("next", "")
    except RequestEntityTooLarge:
        raise Invalid("That is too long to be a token.") from None
    caller = call.service.identify(secret) if secret else None
    if caller is None:
        raise Unauthorized("This token is unknown, or was revoked.", next=onward)
    asked = _OUR_PAGE.fullmatch(onward)
    value = cookie.issue(caller, secret, call.ledger.clock())
    return _onward(asked[1] if asked else "/", value, cookie.LIFETIME)


@page("/sign-out", "POST", None, statuses=(303,), errors={403: _FOREIGN})
def sign_out(call: Call) -> Reply:
    """Remove the dashboard's cookie from the browser."""
    _check_origin()
    return _onward("/", "", 0)


def _check_origin() -> None:
    if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise Forbidden(_FOREIGN)


def _onward(path: str, value: str, lifetime: int) -> Reply:
    # Any sender may be believed here, since the header can only make the cookie stricter.
    secure = request.is_secure or request.headers.get("X-Forwarded-Proto") == "https"
    setting = dump_cookie(
        cookie.NAME, value, lifetime, path=home(), secure=secure, httponly=True, samesite="Lax"
    )
    return Reply(headers={"Location": home() + path, "Set-Cookie": setting})
