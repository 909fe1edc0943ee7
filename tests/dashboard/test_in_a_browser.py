"""The dashboard, as an operator uses it."""

from urllib.parse import quote

from placement.scheduler.model import Inventory, Provider
from placement.store import pausing
from placement.units import format_time
from tests.dashboard.conftest import press, rows
from tests.sync.conftest import SMALL, add_small

MARKUP = "\"'><img src=x onerror=alert(1)><blink>"


def test_an_operator_tours_a_cluster_whose_names_are_markup(make_lab, visit):
    lab = make_lab(4, pools={"gold": ["pve1", "pve2", "pve9"]}, reserved_memory_mb=0)
    lab.cluster.add_storage("ceph", 5000, shared=True)
    add_small(lab, 100, "pve1", name=MARKUP)
    lab.cluster.add_guest(101, "pve2", memory_mb=80 * 1024)
    lab.cluster.kill_node("pve3")
    lab.sync()
    lab.api.claim(quote(MARKUP), SMALL, nodes="pve1", storage="local-lvm").ok()
    lab.api.put("/nodes/pve4/set-aside").ok()
    booking = {"resources": SMALL, "count": 2, "start": format_time(lab.clock() + 7200)}
    lab.api.put(f"/reservations/{quote(MARKUP)}", booking | {"duration": "2h"}).ok()
    with lab.site.ledger.write() as tx:
        pausing.pause(tx, MARKUP)

    def shown_as_text():
        return MARKUP in tab.inner_text("main") and not tab.locator("img, blink").count()

    tab = visit(lab.site)
    assert "pools.gold names pve9" in tab.inner_text(".sync")
    assert "lab/pve3 is offline." in tab.inner_text("#findings")
    assert shown_as_text()
    press(tab, "Nodes", "link")
    first, second, third, fourth = rows(tab, "nodes")
    assert "8 GiB of 64 GiB · 4 GiB held" in first
    assert "overfull" in second
    assert "80 GiB of 64 GiB · 16 GiB over" in second
    assert ("offline" in third, "set aside" in fourth) == (True, True)
    bar = tab.locator("#nodes tr").nth(2).locator(".bar").nth(1)
    share = bar.locator(".excess").bounding_box()["width"] / bar.bounding_box()["width"]
    assert round(share, 1) == 0.2

    press(tab, "lab/pve1", "link")
    assert rows(tab, "guests") == [f"100 {MARKUP} VM running 2 4 GiB 20 GiB"]
    assert "lapses in 1h" in rows(tab, "holds")[0]
    assert shown_as_text()
    press(tab, "Pools and storage", "link")
    assert rows(tab, "pools")[0].startswith("gold 2 2 ")
    assert rows(tab, "storages")[0].startswith("ceph Shared by")
    for name in ("Guests", "Claims", "Events", "Reservations"):
        press(tab, name, "link")
        assert shown_as_text(), name
    booked, now = (tab.locator(each).bounding_box() for each in ("rect.is-pending", "line.now"))
    assert abs(booked["x"] - now["x"] - booked["width"]) < 3  # It starts in 2h, and lasts 2h.

    press(tab, "Where would it go?", "link")
    tab.get_by_label("Memory").fill(" 8 gb")
    press(tab, "Ask")
    assert "It would go to lab/pve1." in tab.inner_text("#answer")
    expected = ["pve1 best", "pve2 is short of memory", "pve3 is offline", "pve4 is set aside"]
    for row, start in zip(rows(tab, "verdicts"), expected, strict=True):
        assert row.startswith(f"lab/{start}")
    tab.get_by_label("Memory").fill(MARKUP)
    press(tab, "Ask")
    assert "is not a size such as" in tab.get_by_role("alert").inner_text()
    assert tab.get_by_label("Memory").input_value() == MARKUP
    assert not tab.locator("img, blink").count()

    assert tab.evaluate("document.cookie") == ""
    assert tab.goto("/claims").status == 401
    tab.goto("/ui")
    press(tab, "Sign out")
    assert tab.goto("/ui/claims").status == 401


def test_one_of_a_thousand_nodes_is_found_without_scripts_on_a_small_dark_screen(site, visit):
    with site.ledger.write() as tx:
        for number in range(1, 1001):
            uuid, used = f"{number:036}", {"VCPU": 60} if number == 777 else {}
            stock = {"VCPU": Inventory(64)}
            tx.put(Provider(uuid, f"pve{number}", uuid, inventories=stock, used=used))
    small = {"viewport": {"width": 400, "height": 800}, "color_scheme": "dark"}
    tab = visit(site, "/ui/nodes?page=2", java_script_enabled=False, **small)

    def names():
        return [row.split()[0] for row in rows(tab, "nodes")]

    assert names() == [f"pve{number}" for number in range(51, 101)]
    assert tab.evaluate("document.documentElement.scrollWidth") == 400
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 28)"
    hint = "field => getComputedStyle(field, '::placeholder').color"
    assert tab.get_by_label("Find a node").evaluate(hint) == "rgb(151, 163, 179)"
    press(tab, "vCPU", "link")
    assert names()[:2] == ["pve777", "pve1"]
    tab.get_by_label("Find a node").fill("PVE7")
    press(tab, "Filter")
    assert names()[:2] == ["pve777", "pve7"]
    press(tab, "Next →", "link")
    assert "111 nodes, page 2 of 3" in tab.inner_text("main")


def test_nothing_is_off_a_phones_screen_and_markup_stays_text_in_plans(make_lab, visit):
    lab = make_lab(2)
    add_small(lab, 100, "pve1", name=MARKUP)
    lab.sync()
    lab.api.claim("web", SMALL, nodes="pve2").ok()
    lab.api.post("/nodes/pve1/drain", {"reason": f"`{MARKUP}`"}).ok()
    tab = visit(lab.site, viewport={"width": 390, "height": 800})
    furthest = "cells => Math.max(0, ...cells.map(cell => cell.getBoundingClientRect().right))"
    node = f"nodes/{lab.uuid('pve2')}"
    with_markup = ("", "nodes", node, "guests", "plans", "events", "failover")
    for path in (*with_markup, "storage", "claims", "teams", "fit?cpus=1", "capacity?memory=32G"):
        assert tab.goto(f"/ui/{path}").status == 200
        assert tab.eval_on_selector_all("td, input, nav a", furthest) <= 390, path
        assert (MARKUP in tab.text_content("main")) == (path in with_markup), path
        assert not tab.locator("img, blink").count()
    tab.goto("/ui/nodes")
    name, bar = (tab.locator(f"#nodes td {each}").first.bounding_box() for each in ("a", ".bar"))
    assert 0 < bar["y"] - name["y"] < 120


def test_on_a_phone_each_figure_has_a_label_and_each_label_a_figure(make_lab, visit):
    def before(selector):
        return tab.eval_on_selector(selector, "it => getComputedStyle(it, '::before').content")

    lab = make_lab(2)
    lab.sync()
    tab = visit(lab.site, "/ui/capacity?memory=32G", viewport={"width": 390, "height": 800})
    assert "More guests" in before("#counts td.number")
    tab.goto("/ui/fit?memory=1G")
    assert "Score" in before("#verdicts td.number")
    tab.goto("/ui/fit?memory=900G")
    assert before("#verdicts td.number") == "none"
    tab.goto("/ui/nodes")
    assert "Sort by" in before("#nodes tr")
