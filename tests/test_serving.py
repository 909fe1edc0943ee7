"""The `serve` command itself: its first token, its sockets, its log."""

import os
import resource
import socket
import ssl
import stat
import time
import urllib.request
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import psutil
import pytest
import trustme

from placement.api.server import GUNICORN_SETTINGS
from placement.api.worker import SECONDS_TO_SEND
from tests.support.server import Server, wait_until


@pytest.mark.both_databases
def test_the_first_start_makes_an_admin_token_and_says_only_where_it_is(serve):
    server = serve(admin_token=None)
    path = server.log.split("It is in ")[1].splitlines()[0]
    with open(path) as file:
        admin = server.api.with_token(file.read().strip())

    assert server.api.get("/resource_providers").status == 401
    assert admin.post("/resource_providers", {"name": "pve"}).status == 200
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
    assert admin.token not in server.log
    assert "It is in" not in serve(admin_token=None).log


def test_tokens_are_made_listed_and_revoked_and_stored_only_as_hashes(site, run):
    config = ("--config", site.config_file)
    secret = run(
        "tokens", "create", "ci", "--role", "Reader", "--project", "web", *config
    ).out.strip()
    bearer = {"Authorization": f"bearer {secret}", "X-Auth-Token": None}
    assert site.api.get("/claims", headers=bearer).status == 200
    assert site.api.delete("/claims/x", headers=bearer).status == 403
    assert "exists" in run("tokens", "create", "ci", *config).err
    listed = run("tokens", "list", *config).out
    assert all(word in listed for word in ("ci", "reader", "web"))
    stored = b"".join(
        path.read_bytes() for path in site.ledger.database.backend.path.parent.iterdir()
    )
    assert secret.encode() not in stored + listed.encode()

    assert "Did you mean ci?" in run("tokens", "revoke", "cii", *config).err
    assert run("tokens", "revoke", "ci", *config).status == 0
    assert site.api.get("/claims", headers=bearer).status == 401


def test_a_short_admin_token_is_refused_beyond_loopback(run, monkeypatch):
    monkeypatch.setenv("PLACEMENT_ADMIN_TOKEN", "admin")
    # The refusal comes before any socket is opened.
    assert "at least 16 characters" in run("serve", "--bind", "192.0.2.1:8778").err


def test_a_taken_port_is_named(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        bind = f"127.0.0.1:{taken.getsockname()[1]}"
        assert (
            f"Cannot listen on {bind}: Address already in use" in run("serve", "--bind", bind).err
        )


def test_a_log_line_has_the_request_id_and_cannot_be_forged(serve):
    server = serve()
    refused = server.api.get("/claims/a%0AFORGED%1B")
    line = wait_until(lambda: [each for each in server.log.splitlines() if "FORGED" in each])
    assert len(line) == 1
    assert refused.headers["x-openstack-request-id"] in line[0]
    assert "a\\nFORGED\\x1b" in line[0]


def test_slow_and_idle_clients_starve_nobody_and_are_cut_off(serve):
    server = serve(workers=1)
    server.api.add_provider("pve", VCPU=8)
    server.api.claim("web", {"VCPU": 1}).ok()
    unsent_body = b"POST /claims/web/move HTTP/1.1\r\nHost: x\r\nX-Auth-Token: admin\r\n"
    unsent_body += b"Content-Length: 20\r\n\r\n"
    never_closing = b"GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"
    with ExitStack() as sockets:
        # Its second request stalls, on the thread that answered its first.
        returning = sockets.enter_context(closing(HTTPConnection("127.0.0.1", server.port)))
        returning.request("GET", "/")
        assert returning.getresponse().read()
        returning.sock.sendall(unsent_body)
        stalled = {}
        for opening in 50 * (b"", b"GET / HTTP/1.1\r\nHost:", never_closing, unsent_body):
            stalled[opening] = sockets.enter_context(
                socket.create_connection(("127.0.0.1", server.port))
            )
            stalled[opening].sendall(opening)

        assert server.api.claim("prompt", {"VCPU": 1}).status == 201
        # Still waiting for its body, so the claim did not get through by their being dropped.
        with pytest.raises(BlockingIOError):
            stalled[unsent_body].recv(1, socket.MSG_DONTWAIT)

        for each in (stalled[unsent_body], returning.sock):
            each.settimeout(4 * SECONDS_TO_SEND)
            assert each.recv(100).startswith(b"HTTP/1.1 400")
    assert server.api.get("/claims/web").ok()["status"]["move"] is None


@pytest.fixture
def many_open_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Needs Linux.")
@pytest.mark.usefixtures("many_open_files")
@pytest.mark.parametrize("opening", [b"", b"GET /"], ids=["silent", "slow"])
def test_the_cap_on_connections_outlasts_closed_ones_and_fits_1024_files(serve, opening):
    """The worker rests on how gunicorn counts and waits, so this guards the version pin."""
    server, cap = serve(workers=1), GUNICORN_SETTINGS["worker_connections"]
    [worker] = psutil.Process(server.process.pid).children()
    worker.rlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    address = ("127.0.0.1", server.port)

    def accepted():
        assert worker.is_running(), server.log
        return sum(each.status == psutil.CONN_ESTABLISHED for each in worker.net_connections())

    for _ in range(200):
        with socket.create_connection(address, timeout=60) as client:
            client.sendall(b"GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
            assert client.makefile("rb").read().startswith(b"HTTP/1.1 200")
    with ExitStack() as sockets:
        for _ in range(1100):
            sockets.enter_context(socket.create_connection(address)).sendall(opening)
        wait_until(lambda: accepted() >= cap)
        time.sleep(0.3)  # Time to accept too many.
        assert accepted() == cap

    assert server.api.get("/").status == 200
    assert worker.is_running()
    assert "Too many open files" not in server.log


def test_requests_sent_in_one_piece_are_all_answered(serve):
    request = b"GET / HTTP/1.1\r\nHost: x\r\n"
    with socket.create_connection(("127.0.0.1", serve(workers=1).port), timeout=60) as client:
        client.sendall(2 * (request + b"\r\n") + request + b"Connection: close\r\n\r\n")
        assert client.makefile("rb").read().count(b"HTTP/1.1 200") == 3


def test_it_serves_tls_itself(tmp_path, database_url):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    context = ssl.create_default_context()
    authority.configure_trust(context)
    server = Server(tmp_path, database_url, {"tls_cert_file": str(pem), "tls_key_file": str(pem)})
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )

    def health():
        with suppress(OSError), opener.open(f"https://127.0.0.1:{server.port}/healthz") as reply:
            return reply.read()

    server.launch()
    try:
        assert b'"status":"ok"' in wait_until(health)
    finally:
        server.stop()
