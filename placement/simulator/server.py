"""A cluster's API on loopback, with a certificate authority of its own."""

import os
import shutil
import ssl
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, Self

import trustme
from proxmoxer import ProxmoxAPI

from .cluster import Cluster
from .gateway import Gateway
from .listener import Listener


class Simulator(Gateway):
    """Serves `cluster` while used as a context manager, or between `start` and `stop`.

    By default there is one URL, answered by the first healthy node. With `per_node`, `urls` has one
    for each node, in the order they were added, and it dies or hangs with that node. Without
    `record`, `requests` stays empty, as a long run needs.
    """

    def __init__(self, cluster: Cluster, per_node: bool = False, record: bool = True) -> None:
        super().__init__(cluster, record)
        self.cluster = cluster
        self.urls: list[str] = []
        self.ca_file = ""
        self._per_node = per_node
        self._pid = os.getpid()
        self._listeners: list[Listener] = []

    @property
    def url(self) -> str:
        return self.urls[0]

    @property
    def token(self) -> str:
        return self.cluster.access.token

    def start(self) -> Self:
        authority = trustme.CA()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Only up to this version can a client resume a session without a key exchange.
        tls.maximum_version = ssl.TLSVersion.TLSv1_2
        authority.issue_cert("127.0.0.1", "localhost").configure_cert(tls)
        self.ca_file = str(Path(tempfile.mkdtemp(prefix="pve-simulator-"), "ca.pem"))
        authority.cert_pem.write_to_path(self.ca_file)
        self._stopping.clear()
        self._pid = os.getpid()
        names = list(self.cluster.nodes) if self._per_node else [None]
        self._listeners = [
            Listener(self, tls, partial(self._answering_node, name), self.cluster.version)
            for name in names
        ]
        self.urls = [f"https://127.0.0.1:{listener.port}" for listener in self._listeners]
        return self

    def stop(self) -> None:
        if os.getpid() != self._pid:
            return  # a forked child that exits must leave its parent's sockets and CA file alone
        self._stopping.set()
        if self._listeners:
            shutil.rmtree(Path(self.ca_file).parent, ignore_errors=True)
        while self._listeners:
            self._listeners.pop().close()

    def client(self, url: str | None = None, **options: Any) -> Any:
        """Make a proxmoxer client that holds the token, or signs in if `password` is an option."""
        access = self.cluster.access
        defaults: dict[str, Any] = {"user": access.user, "verify_ssl": self.ca_file, "timeout": 30}
        if "password" not in options:
            defaults |= {"token_name": access.token_name, "token_value": access.token_value}
        return ProxmoxAPI((url or self.url).removeprefix("https://"), **(defaults | options))

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()
        if self.crashes:
            raise self.crashes[0]

    def _answering_node(self, name: str | None) -> str:
        if self.cluster.reboots:
            self.cluster.catch_up()
        nodes = list(self.cluster.nodes.values())
        healthy = [node for node in nodes if node.online and not node.hanging]
        return name or next((node.name for node in healthy + nodes), "")
