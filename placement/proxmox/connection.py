"""Fail-over between a cluster's URLs, and the rule for what may be tried again."""

import threading
import time
from collections.abc import Iterator, Mapping

from placement.proxmox import errors
from placement.proxmox.endpoint import Endpoint
from placement.proxmox.transport import Failure, Transport

Params = Mapping[str, str | int | float | bool | None]

_NEVER_SENT = frozenset({"skiplock", "destroy-unreferenced-disks"})
_FAULTS_OF_THE_URL = (errors.Unreachable, errors.BadReply)


class Connection:
    """One cluster's API. Safe to share between threads; making one sends nothing."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.url = endpoint.urls[0]
        """The URL that is tried first: the last one that worked."""
        self._local = threading.local()

    def prefer_next_url(self) -> None:
        """Turn away from a URL that answers but is of no use, such as one without quorum."""
        self.url = self._urls()[1 % len(self.endpoint.urls)]

    def read(
        self, path: str, params: Params | None = None, *, timeout: float | None = None
    ) -> object:
        """GET, with fail-over and retries. `timeout` can only shorten the endpoint's."""
        return self._request("GET", path, params or {}, self.endpoint.retries, timeout)

    def read_by(self, deadline: float, path: str, params: Params | None = None) -> object:
        """GET from a node that may hang: silence for `deadline` seconds is NodeHanging."""
        return self._request("GET", path, params or {}, 0, deadline, blame_node=True)

    def write(self, method: str, path: str, params: Params) -> object:
        """Send a write.

        Sent at most once: another attempt follows only a connection that never opened.
        """
        for name in params:
            if name.strip().lower().replace("_", "-") in _NEVER_SENT:
                raise errors.BadRequest(f"{name} is never sent", f"{method} {path}")
        return self._request(method, path, params, self.endpoint.retries, None)

    def _request(
        self,
        method: str,
        path: str,
        params: Params,
        retries: int,
        timeout: float | None,
        blame_node: bool = False,
    ) -> object:
        # Proxmox takes only 0 and 1 for a boolean.
        form = {
            key: int(value) if isinstance(value, bool) else value for key, value in params.items()
        }
        timeout = min(timeout or self.endpoint.timeout, self.endpoint.timeout)
        failures: dict[str, Failure] = {}

        def error(kind: type[errors.ProxmoxError], detail: str) -> errors.ProxmoxError:
            return kind(self._without_secrets(detail, params), f"{method} {path}")

        for url in self._attempts(retries):
            try:
                data = self._transport(url).send(method, path, form, timeout)
            except Failure as failure:
                if method != "GET" and failure.undecided:
                    raise error(errors.OutcomeUnknown, failure.detail) from None
                if blame_node and failure.timed_out:
                    raise error(errors.NodeHanging, f"silent for {timeout:g} s") from None
                if not issubclass(failure.error, _FAULTS_OF_THE_URL):
                    self._remember(url, failures)
                    raise error(failure.error, failure.detail) from None
                failures[url] = failure
            else:
                self._remember(url, failures)
                return data
        # A wrong certificate or a wrong server needs mending, so it outranks a node that is down.
        kinds = [each.error for each in failures.values() if each.error is not errors.Unreachable]
        details = "; ".join(f"{url}: {each.detail}" for url, each in failures.items())
        raise error(kinds[0] if kinds else errors.Unreachable, details)

    def _remember(self, url: str, failures: Mapping[str, Failure]) -> None:
        # Only after a fail-over: a slow call must not undo a choice made while it was waiting.
        if failures:
            self.url = url

    def _attempts(self, retries: int) -> Iterator[str]:
        for attempt in range(retries + 1):
            if attempt:
                time.sleep(self.endpoint.retry_wait)
            yield from self._urls()

    def _urls(self) -> list[str]:
        urls = list(self.endpoint.urls)
        first = urls.index(self.url)
        return urls[first:] + urls[:first]

    def _transport(self, url: str) -> Transport:
        transports: dict[str, Transport] = vars(self._local)
        if url not in transports:
            transports[url] = Transport(self.endpoint, url)
        return transports[url]

    def _without_secrets(self, text: str, params: Params) -> str:
        token = self.endpoint.token_parts
        secrets = [value for key, value in params.items() if key.endswith("password")]
        for secret in filter(None, (token and token.secret, self.endpoint.password, *secrets)):
            text = text.replace(str(secret), "***")
        return text
