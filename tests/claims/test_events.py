"""The listing of what was done."""

import pytest

from tests.claims.conftest import SMALL


@pytest.mark.both_databases
@pytest.mark.usefixtures("nodes")
def test_pages_of_events_join_up_also_within_one_batch(api):
    api.post("/claims", {"claims": [{"name": n, "resources": SMALL} for n in "abc"]}).ok()
    api.claim("d", SMALL).ok()

    first = api.get("/events?limit=2").ok()["events"]
    rest = api.get(f"/events?before={first[-1]['id']}").ok()["events"]
    assert [event["subject"] for event in first + rest] == ["d", "c", "b", "a"]
