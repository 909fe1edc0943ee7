"""The connection to each configured cluster."""

import threading

from placement.config.cluster import ClusterSettings
from placement.errors import SetupError
from placement.proxmox import Connection, Endpoint


def endpoint_of(cluster: ClusterSettings) -> Endpoint:
    """Build the endpoint of a cluster.

    Reads `token_file` anew, and raises `SetupError` if that is gone or no longer a token.
    """
    try:
        return Endpoint(
            urls=cluster.urls,
            token=cluster.api_token(),
            user=cluster.user,
            password=cluster.password,
            realm=cluster.realm,
            ca_file=cluster.ca_file,
            verify_tls=cluster.verify_tls,
            timeout=cluster.timeout,
            retries=cluster.retries,
            retry_wait=cluster.retry_wait,
        )
    except OSError as error:
        raise SetupError(f"Cannot read {cluster.token_file}: {error.strerror}.") from None
    except ValueError as error:
        raise SetupError(f"Cannot sign in to the cluster {cluster.name}. {error}") from None


class Connections:
    """One for each cluster, replaced when its URLs or its sign-in are edited."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_name: dict[str, Connection] = {}

    def to(self, cluster: ClusterSettings) -> Connection:
        endpoint = endpoint_of(cluster)
        with self._lock:
            known = self._by_name.get(cluster.name)
            if known is None or known.endpoint != endpoint:
                known = self._by_name[cluster.name] = Connection(endpoint)
            return known
