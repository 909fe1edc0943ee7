"""Kept-alive connections, since a new one costs both sides more than a read does."""

from http.client import HTTPConnection

from tests.support.api import Answer, Api

REQUESTS = 200
"""On one connection. The next may reach another worker, such as one that has just started."""


class Line:
    """For one thread at a time. A request that fails is never sent again."""

    def __init__(self, port: int) -> None:
        self._connection = HTTPConnection("127.0.0.1", port, timeout=60)
        self._sent = 0
        self.api = Api(self._send)

    def close(self) -> None:
        self._connection.close()

    def _send(self, method: str, path: str, headers: dict[str, str], body: bytes | None) -> Answer:
        self._sent += 1
        if self._sent % REQUESTS == 0:
            self.close()
        try:
            self._connection.request(method, path, body, headers)
            reply = self._connection.getresponse()
            lowered = {name.lower(): value for name, value in reply.getheaders()}
            return Answer(reply.status, lowered, reply.read())
        except BaseException:
            self.close()
            raise
