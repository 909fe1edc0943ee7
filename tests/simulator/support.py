import pytest
from proxmoxer import ResourceException

GIB = 2**30
OSTEMPLATE = "local:vztmpl/debian.tar.zst"


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


def refusal(call, *args, **params):
    with pytest.raises(ResourceException) as caught:
        call(*args, **params)
    return caught.value


def rows(api):
    return {row["id"]: row for row in api.cluster.resources.get()}


def log(api, upid):
    lines = api.nodes(upid.split(":")[1]).tasks(upid).log.get(limit=500)
    return "\n".join(line["t"] for line in lines)


def outcome(api, upid):
    """A task's exit status, or None while it runs."""
    return api.nodes(upid.split(":")[1]).tasks(upid).status.get().get("exitstatus")
