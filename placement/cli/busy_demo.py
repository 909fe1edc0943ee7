"""What `demo --busy` sets going, so that each page of the dashboard has something to show."""

from typing import TYPE_CHECKING, Any

from placement.errors import SetupError

if TYPE_CHECKING:
    from placement.service import Service

CONFIG = """
[quotas.data]
resources = { VCPU = 48, MEMORY_MB = "192G", DISK_GB = "2T" }

[quotas.dev]
claims = 12
resources = { VCPU = 64, MEMORY_MB = "256G" }

[rules.runners-apart]
match = { name = "ci-runner-*" }
policy = "anti-affinity"

[rules.nextcloud-stays]
match = { name = "nextcloud" }
pinned = true
"""
_SMALL = {"resources": {"VCPU": 2, "MEMORY_MB": "4G", "DISK_GB": 20}}
_BOOKING = _SMALL | {"count": 3, "start": "now", "duration": "8h"}
_REQUESTS: list[tuple[str, dict[str, Any]]] = [
    ("POST /adoptions?project=data", {"match": {"tag": "data"}}),
    ("POST /adoptions?project=dev", {"match": {"tag": "dev"}}),
    ("PUT /claims/preview-1?project=dev", _SMALL | {"max_age": "5h", "hold": "1d"}),
    ("POST /nodes/pve5/drain", {"reason": "Its fans are being replaced."}),
    ("PUT /nodes/pve2/set-aside", {}),
    ("PUT /reservations/workshop?project=dev", _BOOKING),
    ("PUT /claims/seat-1?project=dev", _SMALL | {"reservation": "workshop", "max_age": "1d"}),
    ("PUT /claims/soak-test?project=dev", {"resources": {"MEMORY_MB": "120G"}, "wait": "6h"}),
]


def stage(service: "Service", token: str) -> None:
    """Send the requests of two teams and of an admin, before the service listens."""
    from placement.api.app import create_app

    client = create_app(service).test_client()
    for line, body in _REQUESTS:
        method, path = line.split()
        answer = client.open(path, method=method, json=body, headers={"X-Auth-Token": token})
        if answer.status_code >= 400:
            raise SetupError(f"The demo could not set up {line}: {answer.text}")
