"""Who may see what, and whether the answers are true."""

import re
from html import unescape

import pytest

from placement import tokens
from placement.api.dashboard import cookie
from placement.api.dashboard.layout import ROWS
from placement.api.routing import ROUTES
from tests.support.api import ADMIN_TOKEN
from tests.sync.conftest import SMALL, add_small

PAGES = [r.path for r in ROUTES if r.page and r.method == "GET" and "<" not in r.path]
ADMINS_PAGE = "/ui/plans"


def signed_in(site, token=ADMIN_TOKEN):
    tab = site.app.test_client()
    assert tab.post("/ui/sign-in", data={"token": f" {token}\n"}).status_code == 303
    return tab


def words(answer):
    page = answer.content.decode().partition("<main>")[2]
    return " ".join(unescape(re.sub("<[^>]*>", "", page)).split())


@pytest.mark.both_databases
def test_the_cookie_opens_only_pages_and_ends_with_its_token_or_its_time(site):
    token = site.as_role("reader", name="admin").token  # Named like the environment's.
    tab, admins = signed_in(site, token), signed_in(site)
    given = tab.get_cookie(cookie.NAME, path="/ui")
    assert (given.http_only, given.same_site, given.secure) == (True, "Lax", False)
    assert "admin, in team" in tab.get("/ui/").text
    assert {tab.get(path).status_code for path in PAGES if path != ADMINS_PAGE} == {200}
    assert [each.get(ADMINS_PAGE).status_code for each in (tab, admins)] == [403, 200]

    def status(path, value):
        sent = {"Cookie": f"{cookie.NAME}={value}"}
        return site.app.test_client(use_cookies=False).get(path, headers=sent).status_code

    assert [status(path, given.value) for path in ("/ui/", "/claims", "/metrics")] == [
        200,
        401,
        401,
    ]
    assert site.api.with_token(given.value).get("/claims").status == 401
    name, expiry, signature = given.value.split(".")
    for forged in (token, f"{name}.{int(expiry) + 1}.{signature}", f"00ff.{expiry}.{signature}"):
        assert status("/ui/", forged) == 401
    for damaged in ("", "a", signature[:-2], signature.swapcase(), f"{signature}é"):
        assert status("/ui/", f"{name}.{expiry}.{damaged}") == 401

    with site.ledger.write() as tx:
        tokens.revoke(tx, "admin")
    site.as_role("admin", name="admin")
    assert (tab.get("/ui/").status_code, admins.get("/ui/").status_code) == (401, 200)
    site.clock.advance(cookie.LIFETIME + 1)
    assert admins.get("/ui/").status_code == 401


def test_signing_in_leads_only_to_our_pages_and_only_from_them(site):
    def post(headers=None, **form):
        form = {"token": ADMIN_TOKEN} | form
        return site.app.test_client().post("/ui/sign-in", data=form, headers=headers)

    assert post(next="/ui/claims?q=a%26b").location == "/ui/claims?q=a%26b"
    for elsewhere in ("//example.org/ui/", "/ui/../claims", "/ui/\r\nX: y", "/uix"):
        assert post(next=elsewhere).location == "/ui/"
    wrong = post(token="mistyped", next="/ui/fit")
    assert (wrong.status_code, "mistyped" in wrong.text) == (401, False)
    assert 'value="/ui/fit"' in wrong.text
    assert post(token="x" * 2_000_000).status_code == 400
    assert post({"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert "; Secure" in post({"X-Forwarded-Proto": "https"}).headers["Set-Cookie"]


def test_refusals_are_pages_under_the_same_policy(api):
    found = (("/ui", 200), ("/ui/", 200), ("/ui/nodes/", 200), ("/ui/?page=x", 400))
    for path, status in (*found, ("/ui/nodes/<i>", 404), ("/ui/<i>", 404), ("/ui/a/b/", 404)):
        answer = api.get(path)
        assert (answer.status, answer.headers["cache-control"]) == (status, "no-store")
        assert answer.headers["content-security-policy"].startswith("default-src 'none';")
        assert b"<i>" not in answer.content


def test_a_project_sees_only_its_own_claims_reservations_jobs_and_events(make_lab):
    lab = make_lab(2, allow_create=True)
    template = lab.cluster.add_file("local:vztmpl/debian.tar.zst")
    lab.sync()
    lab.api.put("/nodes/pve2/set-aside").ok()
    ours, theirs = lab.site.as_role("claimer", "ours"), lab.site.as_role("claimer", "theirs")
    for api, name in ((ours, "own-thing"), (theirs, "other-thing")):
        api.claim(name, SMALL, create={"type": "lxc", "ostemplate": template}).ok()
        booking = {"resources": SMALL, "start": "now", "duration": "1h"}
        api.put(f"/reservations/{name}", booking).ok()
    for path in ("claims", "events", "reservations", f"nodes/{lab.uuid('pve1')}"):
        seen = words(ours.get(f"/ui/{path}"))
        assert ("own-thing" in seen, "other-thing" in seen, "theirs" in seen) == (
            True,
            False,
            False,
        )
        assert "other-thing" in words(lab.api.get(f"/ui/{path}"))
    assert "1 claim " in words(ours.get("/ui/"))
    assert "Jobs under way" in words(ours.get("/ui/events"))


def test_paging_shows_every_claim_and_event_once(api):
    api.add_provider("node", VCPU=100)
    names = [f"c&{number:02}" for number in range(ROWS + 5)]
    api.post("/claims", {"claims": [{"name": n, "resources": {"VCPU": 1}} for n in names]}).ok()
    for path in ("/ui/claims", "/ui/events"):
        first = api.get(path)
        [link] = re.findall(r'href="([^"]*)" rel="next"', first.content.decode())
        second = api.get(path + unescape(link))
        assert sorted(re.findall(r"c&\d\d", words(first) + words(second))) == names
        assert b'rel="next"' not in second.content


def test_the_form_foretells_a_claim_and_writes_nothing(make_lab):
    lab = make_lab(pools={"Gold": ["pve2", "pve3"]})
    lab.cluster.add_storage("ceph", 5000, shared=True)
    add_small(lab, 100, "pve3")
    lab.sync()
    for number, (query, request) in enumerate(
        [
            ("storage=&pool=&required=", {}),
            ("strategy=pack", {"strategy": "pack"}),
            ("pool=Gold&storage=ceph", {"required": "CUSTOM_POOL_GOLD", "storage": "ceph"}),
            ("required=!custom_pool_gold", {"required": "!CUSTOM_POOL_GOLD"}),
        ]
    ):
        revision = lab.site.ledger.current().revision
        told = words(lab.api.get(f"/ui/fit?cpus=2&memory=4G&disk=20&{query}"))
        assert lab.site.ledger.current().revision == revision
        place = lab.api.claim(f"c{number}", SMALL, **request).ok()["placement"]
        assert f"It would go to lab/{place['node']}, on {place['storage']}." in told

    assert "even if empty" in words(lab.api.get("/ui/fit?memory=1T"))
    assert "Give at least one" in words(lab.api.get("/ui/fit?cpus=&memory="))
    assert "Did you mean ceph?" in words(lab.api.get("/ui/fit?disk=1&storage=cehp"))
    lab.configure(max_guests=4)
    assert "has reached its max_guests" in words(lab.api.get("/ui/fit?cpus=1"))
    lab.clock.advance(86400)
    told = words(lab.api.get("/ui/fit?cpus=1"))
    assert "No node can take it now." in told
    assert "lab/pve1 is in lab, which has not been seen for too long" in told
    assert "It takes no claims meanwhile." in words(lab.api.get("/ui/"))
