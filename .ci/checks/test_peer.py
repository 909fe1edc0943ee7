"""Against OpenStack Placement itself: its gabbi files, and the same random requests to both."""

import re
import subprocess
from contextlib import suppress

import pytest
from needs import reference

from tests.support.api import Api, over_http
from tests.support.postgres import free_port
from tests.support.server import wait_until

PEER = reference("peer")
ROUNDS = 4
MORE_FILES = """
    allocation-candidates-any-traits-groups allocation-candidates-bug-1792503
    allocation-candidates-mappings-sharing allocations-1-8 allocations-bug-1778743
    allocations-bug-1779717 consumer-types-bug-story-2009167 microversion-bug-1724065
    resource-class-in-use resource-classes-1-6 resource-classes-last-modified
    resource-provider-any-traits resource-provider-bug-1779818 same-subtree-deep unicode
"""
"""All those that the runner leaves out by default, but for the tests of OpenStack's policies."""

pytestmark = pytest.mark.both_databases


def last_line(script, *arguments):
    done = subprocess.run([PEER / script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
    return done.stdout.splitlines()[-1]


@pytest.fixture(scope="module")
def peer_url():
    last_line("peer", "setup")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([PEER / "peer", "serve", "--port", str(port)]) as peer:

        def answers():
            assert peer.poll() is None
            with suppress(OSError):
                return Api(over_http(url)).get("/").status == 200

        try:
            wait_until(answers, 120)
            yield url
        finally:
            peer.terminate()


def test_placements_own_tests_pass(serve):
    url = serve().url
    for least, files in ((764, []), (90, ["--only", *MORE_FILES.split()])):
        summary = last_line("conformance", url, *files)
        passed, failed, _ = map(int, re.findall("[0-9]+", summary))
        assert (failed, passed >= least) == (0, True), summary


def test_random_requests_get_the_same_replies_as_from_placement(serve, peer_url, backend):
    options = ["--seed", backend, "--rounds", str(ROUNDS)]
    summary = last_line("differential", peer_url, serve().url, *options)
    compared, differ = map(int, re.findall("[0-9]+", summary))
    assert (differ, compared > 50 * ROUNDS) == (0, True), summary
