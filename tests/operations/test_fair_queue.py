"""One project's waiters neither block others' nor keep the leader busy."""

import pytest

from placement.model.request import MOST_BYTES
from placement.operations import queue, queue_turns
from placement.store import claim_rows
from tests.operations.support import sized

FULL = {"quotas": {"full": {"claims": 1}}}


@pytest.fixture
def judged(monkeypatch):
    """Lists the waiters that get a turn."""
    turns, try_one = [], queue_turns.try_one

    def counting(ledger, settings, uuid, *more, **options):
        turns.append(uuid)
        return try_one(ledger, settings, uuid, *more, **options)

    monkeypatch.setattr(queue_turns, "try_one", counting)
    return turns


def at_its_quota(job_lab):
    full = job_lab.site.as_role("claimer", "full")
    full.put("/claims/only", sized()).ok()
    return full


def in_own_groups(count):
    group = {"policy": "anti-affinity"}
    members = (
        sized(name=f"w{n}", wait=True, group=group | {"name": f"g{n}"}) for n in range(count)
    )
    return {"claims": list(members)}


def held(api):
    return [each["name"] for each in api.get("/claims").ok()["claims"] if each["held"]]


@pytest.mark.both_databases
def test_a_project_at_its_quota_keeps_no_node_from_others(make_job_lab):
    job_lab = make_job_lab(top=FULL)
    full = at_its_quota(job_lab)
    assert full.put("/claims/whole", sized(64, wait=True)).status == 202
    assert job_lab.put("small", wait=True).status == 202
    job_lab.work(1)
    assert job_lab.state("small") == "held"
    full.delete("/claims/only").ok()
    job_lab.put("later", wait=True).ok()
    job_lab.work(1)
    assert job_lab.state("later") == "queued", "Within its quota, it has its place in the line."


def test_many_waiters_are_left_alone_until_something_is_freed(make_job_lab, judged):
    job_lab = make_job_lab(top=FULL)
    full = at_its_quota(job_lab)
    full.post("/claims", in_own_groups(60)).ok()
    job_lab.put("other", wait=True).ok()
    job_lab.work(1)
    assert (job_lab.state("other"), len(judged)) == ("held", queue.MOST_IN_VAIN + 1)
    job_lab.work(2)
    assert len(set(judged)) == 61
    judged.clear()
    job_lab.put("growth").ok()
    job_lab.work(3)
    assert len(judged) == 3 * 2 * queue.SPOT_CHECKS
    for name, after in (("only", "w0"), ("w0", "w1")):
        full.delete(f"/claims/{name}").ok()
        job_lab.work(1)
        assert held(full) == [after]


def test_a_long_quiet_line_rests_but_wakes_for_any_change(make_job_lab, judged, monkeypatch):
    monkeypatch.setattr(queue, "QUIET_LOAD", 2)
    job_lab = make_job_lab(top=FULL)
    full = at_its_quota(job_lab)
    full.post("/claims", in_own_groups(20)).ok()
    job_lab.work(2)
    judged.clear()
    job_lab.work(10)
    assert not judged
    job_lab.work(1)
    assert len(judged) == 2 * queue.SPOT_CHECKS

    job_lab.put("newcomer", wait=True).ok()
    job_lab.work(1)
    assert job_lab.state("newcomer") == "held"
    job_lab.work(3)
    full.delete("/claims/only").ok()
    job_lab.work(1)
    assert held(full) == ["w0"]


def test_what_no_provider_shows_is_found_and_served_in_order(make_job_lab):
    job_lab = make_job_lab(vmid_range=[200, 207], vmid_cooldown=30)
    for number in range(8):
        job_lab.put(f"old{number}").ok()
    for number in range(8):
        job_lab.api.delete(f"/claims/old{number}").ok()
    job_lab.api.post("/claims", in_own_groups(12)).ok()
    job_lab.work()
    assert held(job_lab.api) == []
    job_lab.sync(after=31)
    job_lab.work(1)
    assert held(job_lab.api) == [f"w{number}" for number in range(8)]


def test_a_projects_queue_has_a_limit(make_job_lab):
    job_lab = make_job_lab(top={"quotas": {"full": {"claims": 1, "queued": 2}}})
    full = at_its_quota(job_lab)
    for query in ("?dry_run=true", ""):
        assert full.post(f"/claims{query}", in_own_groups(3)).code == "placement.queue_full"
    assert full.post("/claims", in_own_groups(2)).status == 202
    refused = full.put("/claims/third", sized(wait=True))
    assert (refused.status, refused.code) == (409, "placement.queue_full")
    assert "(quotas.full.queued) is 2." in refused.error["detail"]
    assert full.post("/claims", in_own_groups(2)).status == 202, "A repeat takes no more room."
    assert job_lab.put("other", wait=True).status == 202


def test_a_stored_request_has_a_limit(job_lab):
    padded = sized(wait=True, strategy="pack" + " " * MOST_BYTES)
    batch = {"claims": [padded | {"name": "a"}]}
    for refused in (job_lab.api.put("/claims/a", padded), job_lab.api.post("/claims", batch)):
        assert (refused.status, refused.code) == (400, "placement.request_too_large")
        assert "at most 32,768 bytes" in refused.error["detail"]
    assert job_lab.put("a", status={"message": " " * MOST_BYTES}).status == 201


@pytest.mark.both_databases
def test_large_requests_make_short_pages(job_lab, monkeypatch):
    monkeypatch.setattr(claim_rows, "PAGE_CHARACTERS", 25_000)
    for name, spaces in zip("abcde", (10_000, 10_000, 30_000, 0, 0), strict=True):
        job_lab.put(name, strategy="pack" + " " * spaces).ok()
    pages = [job_lab.api.get("/claims").ok()]
    while after := pages[-1]["next"]:
        pages.append(job_lab.api.get(f"/claims?after={after}").ok())
    assert ["".join(each["name"] for each in page["claims"]) for page in pages] == ["ab", "c", "de"]


def test_a_long_line_that_is_half_judged_is_still_served_from_its_head(make_job_lab):
    job_lab = make_job_lab(top={"quotas": {"full": {"claims": 5}}})
    full = job_lab.site.as_role("claimer", "full")
    full.post("/claims", {"claims": [sized(name=f"old{n}") for n in range(5)]}).ok()
    full.post("/claims", in_own_groups(60)).ok()
    job_lab.work(1)
    for number in range(5):
        full.delete(f"/claims/old{number}").ok()
    job_lab.work(2)
    assert held(full) == ["w0", "w1", "w2", "w3", "w4"]


@pytest.mark.both_databases
def test_waiters_that_give_up_delay_nobody_and_are_not_kept_without_limit(make_job_lab, judged):
    job_lab = make_job_lab(top={"quotas": {"full": {"claims": 1, "queued": 30}}})
    full = at_its_quota(job_lab)
    for prefix in "ab":
        full.post(
            "/claims", {"claims": [sized(name=f"{prefix}{n}", wait=1) for n in range(30)]}
        ).ok()
        job_lab.put(prefix, wait=True).ok()
        job_lab.sync(after=2)
        judged.clear()
        job_lab.work(1)
        assert (job_lab.state(prefix), len(judged)) == ("held", queue.MOST_IN_VAIN + 1)
        job_lab.work(1)
    failed = full.get("/claims?state=failed").ok()["claims"]
    assert [each["name"][0] for each in failed] == ["b"] * 30
