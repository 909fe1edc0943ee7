"""One call to one URL through proxmoxer, with every failure turned into a typed error."""

import logging
import math
import os
import ssl
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import orjson
import requests
from proxmoxer.backends import https
from proxmoxer.core import ProxmoxResource, ResourceException
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ConnectTimeoutError

from placement.proxmox import errors
from placement.proxmox.endpoint import Endpoint

# proxmoxer logs the data of requests and replies, passwords included. Unlike a level, a filter
# survives an application that turns every logger up.
logging.getLogger("proxmoxer.core").addFilter(lambda record: record.levelno > logging.INFO)

_CONNECT_TIMEOUT = 5.0
# A ticket lasts two hours, and Proxmox takes 3 s to refuse one, which looks like a hanging node.
_SIGN_IN_LIFE = 3000.0


class Failure(Exception):
    """A failed attempt. `undecided` says that the server may have acted on the request."""

    def __init__(
        self,
        error: type[errors.ProxmoxError],
        detail: str,
        *,
        undecided: bool = False,
        timed_out: bool = False,
    ) -> None:
        self.error, self.detail = error, detail
        self.undecided, self.timed_out = undecided, timed_out


class _StrictJson:
    """Stands in for proxmoxer's serializer, which passes a page of HTML off as data."""

    def loads(self, response: requests.Response) -> object:
        body = self._object(response)
        if "data" not in body:
            raise Failure(errors.BadReply, "a success that is not the API's JSON", undecided=True)
        return body["data"]

    def loads_errors(self, response: requests.Response) -> str:
        body = self._object(response)
        message = str(body.get("message") or response.reason or response.status_code).strip()
        fields = body.get("errors")
        if isinstance(fields, dict):
            message += " " + "; ".join(f"{key}: {str(why).strip()}" for key, why in fields.items())
        return message

    @staticmethod
    def _object(response: requests.Response) -> dict[str, object]:
        try:
            body = orjson.loads(response.content)
        except orjson.JSONDecodeError:
            return {}
        return body if isinstance(body, dict) else {}


class _OwnAuthority(HTTPAdapter):
    """Verifies chain and host name against `ca_file`, but not by Python 3.13's stricter rules.

    Those refuse the authority of many a cluster, for having no key usage extension.
    """

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host, options = super().build_connection_pool_key_attributes(request, True, cert)
        try:
            file = os.stat(verify)
            context = _trusting(verify, (file.st_ino, file.st_size, file.st_ctime_ns))
        except OSError as error:
            raise Failure(errors.TlsError, f"the CA file {verify} is unusable: {error}") from None
        return host, {**options, "ssl_context": context}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Leave it to the context. The default has every connection read the CA file again."""


@lru_cache(maxsize=64)
def _trusting(ca_file: str, version: object) -> ssl.SSLContext:
    """Make the one context of all connections that trust this version of the file."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(**{"capath" if os.path.isdir(ca_file) else "cafile": ca_file})
    return context


class _Session(https.ProxmoxHttpSession):  # type: ignore[misc]
    """Skips merging each call's settings with the session's, which is dear and not needed."""

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        prepared = requests.PreparedRequest()
        prepared.prepare_method(request.method)
        prepared.prepare_url(request.url, request.params or "")
        prepared.headers = self.headers.copy()
        prepared.prepare_cookies(self.cookies)
        prepared.prepare_body(request.data or None, None)
        self.auth(prepared)
        return prepared

    def merge_environment_settings(
        self, url: str, proxies: object, stream: object, verify: object, cert: object
    ) -> dict[str, object]:
        return {"verify": verify, "proxies": {}}


class Transport:
    """A proxmoxer client for one URL. Not for sharing between threads.

    It is put together from proxmoxer's parts, because `ProxmoxAPI` sends a password outside its
    session, where `_OwnAuthority` does not apply.
    """

    def __init__(self, endpoint: Endpoint, url: str) -> None:
        self._endpoint = endpoint
        self._session = session = _Session()
        session.trust_env, session.max_redirects = False, 0
        if token := endpoint.token_parts:
            session.auth = https.ProxmoxHTTPApiTokenAuth(*token)
        else:
            session.auth = https.ProxmoxHTTPAuthBase()
        self._ca_file = endpoint.ca_file or os.environ.get("REQUESTS_CA_BUNDLE")
        if self._ca_file and endpoint.verify_tls:
            session.mount("https://", _OwnAuthority())
        base = f"{url}/api2/json"
        self._api = ProxmoxResource(base_url=base, session=session, serializer=_StrictJson())
        self._ticket_until = -math.inf

    def send(self, method: str, path: str, params: Mapping[str, object], timeout: float) -> object:
        """Send a request, and return the reply's `data`. Raises Failure."""
        if self._endpoint.token:
            return self._call(method, path, params, timeout)
        if time.monotonic() < self._ticket_until:
            try:
                return self._call(method, path, params, timeout)
            except Failure as failure:
                # An expired ticket is turned away before anything is done, so a write may repeat.
                if failure.error is not errors.BadCredentials:
                    raise
        self._sign_in(timeout)
        return self._call(method, path, params, timeout)

    def _sign_in(self, timeout: float) -> None:
        self._ticket_until = -math.inf
        form = {"username": self._endpoint.user_id, "password": self._endpoint.password}
        try:
            reply = self._call("POST", "/access/ticket", form, timeout)
        except Failure as failure:
            # The request itself has not been sent, so another URL may have it.
            kept = (errors.Unreachable, errors.BadCredentials, errors.BadReply)
            error = failure.error if issubclass(failure.error, kept) else errors.Unreachable
            detail = f"signing in as {self._endpoint.user_id}: {failure.detail}"
            raise Failure(error, detail, timed_out=failure.timed_out) from None
        if isinstance(reply, dict) and reply.get("NeedTFA"):
            raise Failure(errors.BadCredentials, "the user needs a second factor; use a token")
        if not (isinstance(reply, dict) and reply.keys() >= {"ticket", "CSRFPreventionToken"}):
            raise Failure(errors.BadReply, "the sign-in did not return a ticket")
        self._session.headers["Cookie"] = f"PVEAuthCookie={reply['ticket']}"
        self._session.headers["CSRFPreventionToken"] = str(reply["CSRFPreventionToken"])
        self._ticket_until = time.monotonic() + _SIGN_IN_LIFE

    def _trust(self) -> str | bool:
        if not self._endpoint.verify_tls:
            return False
        named = self._ca_file
        if named and not os.path.exists(named):
            raise Failure(errors.TlsError, f"the CA file {named} does not exist")
        return str(named) if named else True

    def _call(self, method: str, path: str, params: Mapping[str, object], timeout: float) -> object:
        session = self._session
        session.auth.verify_ssl = self._trust()
        session.auth.timeout = (min(timeout, _CONNECT_TIMEOUT), timeout)
        if method != "GET":
            # Proxmox drops idle connections; a write that raced with that would be left in doubt.
            session.close()
        try:
            return getattr(self._api(path.lstrip("/")), method.lower())(**params)
        except ResourceException as error:
            status = error.status_code
            # 595 is a connection to the node that never opened; the other gateway errors are not.
            undecided = status > 501 and status != 595
            kind = errors.classify(error.errors, status)
            raise Failure(kind, error.errors, undecided=undecided) from None
        except OSError as error:
            raise _network_failure(error) from None


def _network_failure(error: OSError) -> Failure:
    causes = list(_causes(error))
    root = str(causes[-1]) or type(causes[-1]).__name__
    if isinstance(error, requests.exceptions.SSLError):
        distrusted = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes)
        return Failure(errors.TlsError, root, undecided=not distrusted)
    if isinstance(error, requests.TooManyRedirects):
        return Failure(errors.BadReply, "a redirect", undecided=True)
    # urllib3 files a refused connection and an unknown host under this class too.
    if any(isinstance(cause, ConnectTimeoutError) for cause in causes):
        return Failure(errors.Unreachable, root)
    timed_out = any(isinstance(cause, TimeoutError) for cause in causes)
    return Failure(errors.Unreachable, root, undecided=True, timed_out=timed_out)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """List the error and those it wraps; not `__context__`, which can hold a caller's earlier
    error.
    """
    yield error
    wrapped = (error.__cause__, *error.args)
    inner = next((cause for cause in wrapped if isinstance(cause, BaseException)), None)
    if inner is not None:
        yield from _causes(inner)
