"""A headless Chromium, and the in-process service on a loopback port for it."""

import os
import re
import shutil
import threading
from contextlib import ExitStack
from html import unescape

import pytest
from playwright.sync_api import sync_playwright
from werkzeug.serving import make_server

from tests.support.api import ADMIN_TOKEN

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        notice = "Chromium is not installed, so the tests that need it did not run."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(notice)
    with sync_playwright() as playwright:
        # Chromium will not start as root with its sandbox on.
        yield playwright.chromium.launch(
            executable_path=program, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def visit(browser):
    """`visit(site, path)`: a tab that has signed in there. It fails on what the browser blocks."""
    complaints = []
    with ExitStack() as cleanup:

        def open_tab(site, path="/ui/", **options):
            server = make_server("127.0.0.1", 0, site.app, threaded=True)
            threading.Thread(target=server.serve_forever, args=[0.05]).start()
            cleanup.callback(server.shutdown)
            url = f"http://127.0.0.1:{server.port}"
            tab = cleanup.enter_context(browser.new_context(base_url=url, **options)).new_page()
            tab.set_default_timeout(60_000)
            tab.on("console", lambda said: "Policy" in said.text and complaints.append(said.text))
            tab.on("request", lambda sent: sent.url.startswith(url) or complaints.append(sent.url))
            tab.goto(path)
            tab.get_by_label("Token").fill(ADMIN_TOKEN)
            press(tab, "Sign in")
            return tab

        yield open_tab
    assert complaints == []


def cells(answer, table):
    """The text of each row below the heading, from a page that no browser has drawn."""
    found = re.search(rf'id="{table}".*?</(table|ul|section)>', answer.content.decode(), re.S)[0]
    parts = re.split(r"<(?:tr|li)\b", found)[1:]
    texts = (
        re.sub("<[^>]*>", " ", re.sub("</?(time|a|i)\\b[^>]*>", "", "<" + p))
        for p in parts
        if "<th" not in p
    )
    return [" ".join(unescape(text).split()) for text in texts]


def press(tab, name, role="button"):
    with tab.expect_navigation():
        tab.get_by_role(role, name=name, exact=True).first.click()


def rows(tab, table):
    """The text of each row below the heading, with single spaces."""
    return [" ".join(text.split()) for text in tab.locator(f"#{table} tr").all_inner_texts()[1:]]
