"""What pveproxy does with a request: authenticate, route, forward, answer. Knows no sockets."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import endpoints as endpoints  # importing them fills the route table
from . import parameters
from .errors import ApiError, Dropped, Unauthorized
from .hooks import Exchange, Hook
from .routing import Call, find_route
from .state import State


@dataclass(frozen=True)
class Credentials:
    authorization: str = field(repr=False)
    ticket: str = field(repr=False)
    csrf: str = field(repr=False)


class Gateway:
    def __init__(self, cluster: State, record: bool) -> None:
        self.requests: list[Exchange] = []
        self.latency: float = 0
        self.auth_delay: float = 0  # Proxmox waits 3 s before a 401
        self.forward_timeout: float = 30
        self.peak_in_flight = 0
        self.crashes: list[BaseException] = []  # raised by a hook, or by a bug of ours
        self._state = cluster
        self._record = record
        self._hooks: list[Hook] = []
        self._in_flight = 0
        self._lock = threading.Lock()
        self._stopping = threading.Event()

    def hook(
        self,
        method: str,
        path: str,
        action: Callable[[Exchange], object],
        after: bool = False,
        times: int | None = 1,
    ) -> Hook:
        """Call `action(exchange)` on the next `times` matching calls (None: on all).

        `method` and `path` are globs, in which `*` also matches `/`. With `after`, the call has
        already succeeded and `exchange.reply` can be replaced.
        """
        hook = Hook(method, path, action, after, times)
        self._hooks.append(hook)
        return hook

    def fail(
        self,
        method: str,
        path: str,
        status: int = 500,
        message: str = "simulated failure",
        after: bool = False,
        times: int | None = 1,
    ) -> Hook:
        """Answer with an error. `status=596, after=True` is a write that did happen."""

        def refuse(exchange: Exchange) -> None:
            raise ApiError(message, status)

        return self.hook(method, path, refuse, after, times)

    def drop(self, method: str, path: str, after: bool = False, times: int | None = 1) -> Hook:
        """Close the connection without a reply."""

        def close(exchange: Exchange) -> None:
            raise Dropped

        return self.hook(method, path, close, after, times)

    def hang(
        self,
        method: str,
        path: str,
        seconds: float = math.inf,
        after: bool = False,
        times: int | None = 1,
    ) -> Hook:
        """Hold calls for real seconds, or until the hook is removed; then they go on."""

        def hold(exchange: Exchange) -> None:
            self._wait(seconds, lambda: hook.removed)

        hook = Hook(method, path, hold, after, times)
        self._hooks.append(hook)
        return hook

    def serve(self, exchange: Exchange, credentials: Credentials) -> None:
        """Fill in the exchange's outcome, or raise Dropped."""
        with self._lock:
            if self._record:
                self.requests.append(exchange)
            self._in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        try:
            self._wait(self.latency)
            if self._state.reboots:  # The node may be back by now, or gone.
                self._state.catch_up()
            self._reach(exchange.node)
            self._run_hooks(exchange, after=False)
            exchange.reply = self._answer(exchange, credentials)
            self._run_hooks(exchange, after=True)
            exchange.status, exchange.reason = 200, "OK"
        except ApiError as error:
            if isinstance(error, Unauthorized):
                self._wait(self.auth_delay)
            exchange.status, exchange.reason = error.status, error.message
            exchange.reply, exchange.errors = None, error.errors
        finally:
            with self._lock:
                self._in_flight -= 1

    def _answer(self, exchange: Exchange, credentials: Credentials) -> Any:
        state = self._state
        user = self._identify(exchange, credentials)
        route, variables = find_route(exchange.method, exchange.path, state.version)
        if "node" in variables:
            self._forward_to(variables["node"])
        checkers = {
            **parameters.each(parameters.text, "node storage upid vnet ipam"),
            "vmid": parameters.vmid,
        }
        path = parameters.verify(variables, checkers, ())
        given = {k: v for k, v in exchange.params.items() if variables.get(k) != v}
        params = parameters.verify(given, route.checkers, route.required)
        with state.lock:
            state.catch_up()
            reply = route.handler(Call(state, user, exchange.node, route.guest_type, path, params))
            state.catch_up()
            return reply

    def _identify(self, exchange: Exchange, given: Credentials) -> str:
        if exchange.path == "/access/ticket":
            return ""
        access = self._state.access
        return access.identify(exchange.method, given.authorization, given.ticket, given.csrf)

    def _reach(self, name: str) -> None:
        if node := self._state.nodes.get(name):
            self._wait(math.inf, lambda: not (node.online and node.hanging))
            if not node.online:
                raise Dropped

    def _forward_to(self, name: str) -> None:
        node = self._state.nodes.get(name)
        if node is None:
            raise ApiError(f"hostname lookup '{name}' failed - failed to get address info")
        self._wait(self.forward_timeout, lambda: not (node.online and node.hanging))
        if not node.online:
            raise ApiError("No route to host", 595)
        if node.hanging:
            raise ApiError("Connection timed out", 596)

    def _run_hooks(self, exchange: Exchange, after: bool) -> None:
        for hook in list(self._hooks):
            with self._lock:
                applies = hook.take(exchange, after)
            if applies:
                hook.action(exchange)

    def _wait(self, seconds: float, over: Callable[[], bool] = lambda: False) -> None:
        """Wait in real time. A call that is still waiting when we stop never takes effect."""
        deadline = time.monotonic() + seconds
        while not over() and (left := deadline - time.monotonic()) > 0:
            if self._stopping.wait(min(left, 0.05)):
                raise Dropped
