"""HTTP: the one place that sends a request, and that turns a refusal into an error."""

import json
import os
import threading
from collections.abc import Mapping, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self
from urllib.parse import quote, urlsplit
from uuid import UUID

import requests
from requests.adapters import HTTPAdapter

from placement.client.errors import InvalidRequest, PlacementError, ServiceUnavailable, error_for
from placement.client.reading import AnyResult, ScopedList, read

VERSION = "1.39"
_KEPT_CONNECTIONS = 64


@dataclass(frozen=True)
class Reply:
    status: int
    body: Mapping[str, Any]

    def one(self, kind: type[AnyResult], **derived: Any) -> AnyResult:
        return self._read(kind, self.body, **derived)

    def many(self, kind: type[AnyResult], key: str) -> list[AnyResult]:
        return [self._read(kind, each) for each in self[key]]

    def scoped(
        self, kind: type[AnyResult], key: str, before: ScopedList[AnyResult] | None = None
    ) -> ScopedList[AnyResult]:
        """As `many`, after the items of the pages `before`."""
        found = ScopedList([*(before or ()), *self.many(kind, key)])
        found.only_project = self.body.get("only_project")
        earlier = before.other_projects if before else ()
        found.other_projects = earlier or tuple(self.body.get("other_projects", ()))
        return found

    def __getitem__(self, key: str) -> Any:
        if key not in self.body:
            raise PlacementError(f"The reply has no {key}. Is the URL a pve-placement service?")
        return self.body[key]

    def _read(self, kind: type[AnyResult], raw: Any, **derived: Any) -> AnyResult:
        try:
            return read(kind, raw, **derived)
        except (AttributeError, TypeError, ValueError) as error:
            raise PlacementError(f"The reply is not a {kind.__name__}: {error}") from error


class Connection:
    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        project: str | None = None,
        timeout: float = 30.0,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        """Set up a client of the service.

        `project` lets an admin work on another project's claims. `timeout` is in seconds, for
        connecting and for each wait for data. `ca_file` replaces the usual trusted authorities.
        """
        self._url, self._project, self._timeout = _checked_url(url), project, timeout
        if not timeout > 0:
            raise InvalidRequest("timeout must be more than 0 seconds.")
        self._ca_file = os.path.expanduser(ca_file) if ca_file else None
        if self._ca_file and not os.access(self._ca_file, os.R_OK):
            raise InvalidRequest(f"Cannot read the CA file {self._ca_file}.")
        self._token = (token or "").lstrip("\ufeff").strip()
        # Checked here, since the HTTP library's own complaint would quote the token.
        if not (self._token.isascii() and self._token.isprintable()):
            raise InvalidRequest("The token has a line break, or a character that is not ASCII.")
        # The adapter's pool is safe for threads to share. A session is not.
        self._adapter = HTTPAdapter(pool_maxsize=_KEPT_CONNECTIONS)
        self._per_thread = threading.local()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections that were kept open."""
        self._adapter.close()

    def _call(
        self,
        method: str,
        *path: object,
        query: Mapping[str, Any] | None = None,
        body: Mapping[str, Any] | None = None,
        version: str = VERSION,
    ) -> Reply:
        """Send a request, and return its reply.

        Each item of `path` is one segment. In `query`, None is left out.
        """
        headers = {"OpenStack-API-Version": f"placement {version}", "Accept": "application/json"}
        if self._token:
            headers["X-Auth-Token"] = self._token
        if body is not None:
            headers["Content-Type"] = "application/json"
        try:
            response = self._session().request(
                method,
                "/".join([self._url, *map(_segment, path)]),
                params={key: _parameter(value) for key, value in given(**query or {}).items()},
                data=None if body is None else _encoded(body),
                headers=headers,
                timeout=self._timeout,
                verify=self._ca_file or True,
                allow_redirects=False,  # The token would go along to wherever they point.
            )
        except UnicodeEncodeError:
            raise InvalidRequest("A filter or reason is not valid Unicode text.") from None
        except requests.Timeout as error:
            detail = f"{self._url} did not answer within {self._timeout:g} seconds."
            raise ServiceUnavailable(detail) from error
        except requests.RequestException as error:
            raise ServiceUnavailable(f"Cannot reach {self._url}: {_root_cause(error)}") from error
        return _reply(response)

    def _every(
        self, kind: type[AnyResult], key: str, query: dict[str, Any]
    ) -> ScopedList[AnyResult]:
        """Collect the items from all the pages of `/key`."""
        found = ScopedList[AnyResult]()
        while True:
            page = self._call("GET", key, query=query)
            found = page.scoped(kind, key, found)
            if not page["next"]:
                return found
            query["after"] = page["next"]

    def _scoped(self, **query: Any) -> dict[str, Any]:
        """Return a query in the client's project, unless it names another."""
        return {"project": self._project} | given(**query)

    def _session(self) -> requests.Session:
        if not hasattr(self._per_thread, "session"):
            self._per_thread.session = requests.Session()
            for scheme in ("http://", "https://"):
                self._per_thread.session.mount(scheme, self._adapter)
        session: requests.Session = self._per_thread.session
        return session


def given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _checked_url(text: str) -> str:
    text = text.strip().rstrip("/")
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    # The text is not shown, since it may have a password in it.
    if not usable or any(mark in text for mark in "@?# "):
        raise InvalidRequest("The URL must be like https://placement.example.org:8778.")
    return text


def _segment(name: object) -> str:
    # Servers decode %2F and libraries fold dots, so these would reach some other route.
    text = str(name)
    if "/" in text or not text.strip(". ") or not text.isprintable():
        raise InvalidRequest(f"{text!r} is not a name: give printable text with no slash.")
    return quote(text, safe="")


def _parameter(value: Any) -> Any:
    if isinstance(value, Mapping):
        return ",".join(f"{key}:{each}" for key, each in value.items())
    return str(value).lower() if isinstance(value, bool) else value


def _encoded(body: Mapping[str, Any]) -> bytes:
    return json.dumps(body, default=_plain).encode()


def _plain(value: object) -> object:
    match value:
        case Mapping():
            return dict(value)
        case Set():
            return sorted(value)
        case timedelta():
            return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
        case datetime():
            return value.isoformat()
        case UUID():
            return str(value)
    raise InvalidRequest(f"A {type(value).__name__} cannot be sent as JSON.")


def _root_cause(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


def _reply(response: requests.Response) -> Reply:
    status, retry_after = response.status_code, response.headers.get("Retry-After", "")
    try:
        body = {} if status == 204 else json.loads(response.content)
    except ValueError:
        body = None
    match body:
        case dict() if status < 300:
            return Reply(status, body)
        case {"errors": [{"detail": str()} as refusal, *_]}:
            raise error_for(status, refusal, retry_after)
    where = f" It points to {response.headers['Location']}." if response.is_redirect else ""
    detail = (
        f"{response.url.partition('?')[0]} answered {status}, not as pve-placement does.{where}"
    )
    if status in (404, 409):  # From a proxy, these say nothing of any claim.
        raise PlacementError(detail, {"detail": detail, "status": status})
    raise error_for(status, {"detail": detail}, retry_after)
