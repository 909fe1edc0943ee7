"""The listing of what was done."""

import re
from pathlib import Path

import pytest

from placement.model.actions import ACTIONS
from tests.claims.conftest import SMALL


@pytest.mark.both_databases
@pytest.mark.usefixtures("nodes")
def test_pages_of_events_join_up_also_within_one_batch(api):
    api.post("/claims", {"claims": [{"name": n, "resources": SMALL} for n in "abc"]}).ok()
    api.claim("d", SMALL).ok()

    first = api.get("/events?limit=2").ok()["events"]
    rest = api.get(f"/events?before={first[-1]['id']}").ok()["events"]
    assert [event["subject"] for event in first + rest] == ["d", "c", "b", "a"]


@pytest.mark.usefixtures("nodes")
def test_an_action_is_found_in_any_case_and_a_misspelled_one_is_refused(api):
    api.claim("web", SMALL).ok()
    api.delete("/claims/web").ok()

    [event] = api.get("/events?action=Released").ok()["events"]
    assert (event["action"], event["subject"]) == ("released", "web")
    misspelled = api.get("/events?action=relesed")
    assert misspelled.status == 400
    assert "Did you mean released?" in misspelled.detail


def test_the_manual_lists_every_action():
    manual = (Path(__file__).parents[2] / "docs/claims.md").read_text()
    table = manual.partition("| `subject` | `action` |")[2].partition("\n\n")[0]
    cells = " ".join(row.split("|")[2] for row in table.strip().splitlines())
    assert sorted(re.findall(r"`(\w+)`", cells)) == sorted(ACTIONS)
