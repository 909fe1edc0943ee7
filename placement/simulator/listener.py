"""One HTTPS port on loopback."""

import socket
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, unquote

import orjson

from .errors import Dropped
from .gateway import Credentials, Gateway
from .hooks import Exchange

BASE = "/api2/json"
_WITHOUT_JSON = (401, 595, 596)


class Listener(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(
        self, gateway: Gateway, tls: ssl.SSLContext, node: Callable[[], str], version: int
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.gateway = gateway
        self.node = node
        self.version = version
        self.port: int = self.socket.getsockname()[1]
        self._tls = tls
        self._connections: set[socket.socket] = set()
        self._closing = False
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        # Waking the accept loop is instant, where serve_forever() would poll.
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port)).close()
        self._thread.join()
        self.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def get_request(self) -> tuple[socket.socket, Any]:
        plain, address = self.socket.accept()
        # The handshake happens on the first read, in the connection's own thread.
        connection = self._tls.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
        self._connections.add(connection)
        return connection, address

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        request.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Clients that time out or distrust the certificate are part of the job.
        if (error := sys.exception()) and not isinstance(error, OSError):
            self.gateway.crashes.append(error)
            super().handle_error(request, client_address)

    def _accept(self) -> None:
        while not self._closing:
            self.handle_request()


class _Connection(BaseHTTPRequestHandler):
    server: Listener
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    timeout = 5  # pveproxy closes idle connections after this long

    def _serve(self) -> None:
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        params = dict(parse_qsl(f"{query}&{body}", keep_blank_values=True))
        below_base = unquote(path).removeprefix(BASE).rstrip("/")
        exchange = Exchange(self.command, below_base, params, self.server.node())
        try:
            if not path.startswith(BASE):
                exchange.status, exchange.reason = 501, f"no such file '{path}'"
            elif body and self.command in ("GET", "DELETE"):
                exchange.status = 501
                exchange.reason = f"Unexpected content for method '{self.command}'"
            else:
                self.server.gateway.serve(exchange, self._credentials())
        except Dropped:
            self.close_connection = True
        else:
            self._send(exchange)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing: requests are recorded."""

    def _credentials(self) -> Credentials:
        cookies = (
            item.strip().partition("=") for item in self.headers.get("Cookie", "").split(";")
        )
        ticket = next((value for name, _, value in cookies if name == "PVEAuthCookie"), "")
        csrf = self.headers.get("CSRFPreventionToken", "")
        return Credentials(self.headers.get("Authorization", ""), unquote(ticket), csrf)

    def _send(self, exchange: Exchange) -> None:
        status = exchange.status or 500
        document: dict[str, Any] = {"data": exchange.reply}
        if exchange.errors:
            document["errors"] = exchange.errors
        if status >= 400 and self.server.version >= 9:
            document["message"] = exchange.reason + "\n"
        body = b"" if status in _WITHOUT_JSON else orjson.dumps(document)
        first_line = "".join(exchange.reason.splitlines()[:1])
        self.send_response_only(status, first_line.encode().decode("latin-1"))
        if body:
            self.send_header("Content-Type", "application/json;charset=UTF-8")
        self.send_header("Content-Length", str(len(body)))
        if status >= 400:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)
