import logging
import socket
import ssl
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import trustme

from placement.config.load import parse_settings
from placement.connections import endpoint_of
from placement.errors import SetupError
from placement.proxmox import Actions, Connection, Endpoint, GuestRef, errors
from tests.proxmox.conftest import DEBIAN, calls, connect

WEB = GuestRef("pve1", "qemu", 100)
TOKEN = "placement@pve!sync=s3cret"


def configured(**options):
    table = {"name": "lab", "urls": ["pve1"], "token": TOKEN} | options
    given = {key: value for key, value in table.items() if value is not None}
    return endpoint_of(parse_settings({"cluster": [given]}).clusters[0])


@pytest.fixture
def closed_url():
    with socket.socket() as held:  # Bound, so nobody else gets the port, but not listening.
        held.bind(("127.0.0.1", 0))
        yield f"https://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def other_ca(tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    return str(tmp_path / "other.pem")


@pytest.fixture
def not_proxmox(tmp_path, request):
    status, body = request.param

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.send_header("Location", "/login")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with HTTPServer(("127.0.0.1", 0), Page) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"https://127.0.0.1:{server.server_port}"
        yield Connection(Endpoint([url], TOKEN, ca_file=tmp_path / "ca.pem", retries=0))
        server.shutdown()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" PVE1 ", "https://pve1:8006"),
        ("https://pve1:8006/#v1:0:18", "https://pve1:8006"),
        ("https://pve1:443/api2/json/", "https://pve1:443"),
        ("https://[2001:db8::1]", "https://[2001:db8::1]:8006"),
    ],
)
def test_a_url_is_taken_as_people_type_it(typed, meant):
    endpoint = configured(urls=[typed], token=f"\ufeffPVEAPIToken={TOKEN}\r\n")
    assert (endpoint.urls, endpoint.token) == ((meant,), TOKEN)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"urls": []}, "urls"),
        ({"urls": ["http://pve1"]}, "an https URL"),
        ({"urls": ["https://root:s3cret@pve1"]}, "an https URL"),
        ({"urls": ["pve1:port"]}, "Not a URL"),
        ({"token": "s3cret"}, "user@realm!name=secret"),
        ({"token": f"{TOKEN}\nmore"}, "user@realm!name=secret"),
        ({"token": f"{TOKEN}\u2026"}, "user@realm!name=secret"),
        ({"token": None}, "exactly one of token"),
        ({"token": None, "password": "s3cret"}, "go together"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_a_bad_endpoint_names_its_fault_but_not_its_secret(options, complaint):
    with pytest.raises(SetupError, match=complaint) as caught:
        configured(**options)
    assert "s3cret" not in str(caught.value)


def test_a_password_sign_in_outlives_its_ticket(sim, cluster, clock):
    actions = Actions(connect(sim, user="placement", realm="pve", password=cluster.access.password))
    actions.version()
    clock.now += 3 * 3600
    actions.stop(WEB)
    assert not cluster.guests[100].running
    assert len(calls(sim, "/access/ticket")) == 2


def test_a_sign_in_that_is_lost_leaves_no_write_in_doubt(sim, cluster):
    sim.drop("POST", "/access/ticket", after=True)
    Actions(connect(sim, user="placement@pve", password=cluster.access.password)).stop(WEB)
    assert [call.node for call in calls(sim, "/stop")] == ["pve2"]


def test_a_user_with_a_second_factor_is_told_to_use_a_token(sim, cluster):
    sim.hook("POST", "/access/ticket", lambda call: call.reply.update(NeedTFA=1), after=True)
    with pytest.raises(errors.BadCredentials, match="second factor; use a token"):
        connect(sim, user="placement@pve", password=cluster.access.password).read("/version")


@pytest.mark.parametrize("wrong", [{"token": TOKEN}, {"user": "placement@pve", "password": "x1"}])
def test_wrong_credentials_are_tried_only_once(sim, wrong):
    with pytest.raises(errors.BadCredentials, match="rejected the credentials"):
        connect(sim, **wrong).read("/version")
    assert len(sim.requests) == 1


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_an_unknown_certificate_is_refused_unless_verification_is_off(sim, other_ca):
    for ca_file in (None, other_ca):
        with pytest.raises(errors.TlsError, match="certificate verify failed"):
            Actions(connect(sim, ca_file=ca_file, urls=[sim.url], retries=0)).stop(WEB)
    with pytest.raises(errors.TlsError, match="does not exist"):
        connect(sim, ca_file=f"{other_ca}.gone").read("/version")
    assert sim.requests == []
    assert Actions(connect(sim, ca_file=None, verify_tls=False)).version().startswith("9.")


def test_the_environment_overrides_nothing(sim, cluster, other_ca, closed_url, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("https_proxy", "HTTPS_PROXY", "all_proxy"):
        monkeypatch.setenv(name, closed_url)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", other_ca)
    assert connect(sim).read("/version")
    assert connect(sim, user="placement@pve", password=cluster.access.password).read("/version")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", sim.ca_file)
    with pytest.raises(errors.TlsError):
        connect(sim, ca_file=other_ca).read("/version")


def test_a_read_fails_over_and_remembers_the_url_that_works(sim, cluster):
    connection = connect(sim)
    cluster.kill_node("pve1")
    connection.read("/version")
    sim.requests.clear()
    connection.read("/version")
    assert [request.node for request in sim.requests] == ["pve2"]


def test_a_read_leaves_a_url_that_hangs(sim, cluster):
    cluster.hang_node("pve1")
    connection = connect(sim, timeout=1)
    assert connection.read("/version")
    assert connection.url != sim.url


def test_a_read_is_retried_as_often_as_configured(sim):
    sim.drop("GET", "/version", times=None)
    with pytest.raises(errors.Unreachable, match=sim.url):
        connect(sim, urls=[sim.url], retries=3).read("/version")
    assert len(sim.requests) == 4


def test_a_write_moves_on_from_a_url_that_refuses_the_connection(sim, cluster, closed_url):
    with pytest.raises(errors.Unreachable, match="refused"):
        Actions(connect(sim, urls=[closed_url])).stop(WEB)
    Actions(connect(sim, urls=[closed_url, sim.url])).stop(WEB)
    assert not cluster.guests[100].running


@pytest.mark.parametrize(
    "fault",
    [
        lambda sim: sim.fail("POST", "*", 596, "Connection timed out", after=True),
        lambda sim: sim.fail("POST", "*", 504, "Gateway Timeout", after=True),
        lambda sim: sim.drop("POST", "*", after=True),
        lambda sim: sim.hang("POST", "*", after=True),
        lambda sim: sim.hook("POST", "*", lambda call: setattr(call, "reply", "?"), after=True),
    ],
)
def test_a_write_that_may_have_happened_is_not_repeated(sim, cluster, fault):
    fault(sim)
    with pytest.raises(errors.OutcomeUnknown):
        Actions(connect(sim, timeout=2)).stop(WEB)
    assert len(sim.requests) == 1
    assert not cluster.guests[100].running


def test_a_write_to_a_dead_node_is_known_to_have_failed(cluster, actions):
    cluster.kill_node("pve2")
    with pytest.raises(errors.NodeUnreachable, match="No route to host"):
        actions.stop(GuestRef("pve2", "lxc", 101))


@pytest.mark.parametrize(
    "not_proxmox", [(200, b"<html>"), (200, b"[]"), (200, b"{}"), (307, b"")], indirect=True
)
def test_a_success_that_is_not_the_apis_json_is_an_error(not_proxmox):
    with pytest.raises(errors.BadReply):
        not_proxmox.read("/version")
    with pytest.raises(errors.OutcomeUnknown):
        Actions(not_proxmox).stop(WEB)


def test_no_secret_reaches_a_log_an_error_or_a_repr(sim, cluster, caplog):
    for logger in (None, "proxmoxer.core", "proxmoxer.backends.https"):
        caplog.set_level(logging.DEBUG, logger)
    root_password = "-".join(["for", "the", "guest"])
    secrets = [root_password, cluster.access.password, cluster.access.token_value]
    shown = ""
    for sign_in, own in (({}, 2), ({"user": "placement@pve", "password": secrets[1]}, 1)):
        connection = connect(sim, **sign_in)
        sim.fail("POST", "*/lxc", message=f"cannot use {root_password} or {secrets[own]}")
        with pytest.raises(errors.ProxmoxError, match=r"cannot use \*\*\*") as caught:
            Actions(connection).create_container("pve1", 200, DEBIAN, {"password": root_password})
        shown += repr((connection.endpoint, caught.value))
        shown += "".join(traceback.format_exception(caught.value))
    assert "POST" in caplog.text
    assert [secret for secret in secrets if secret in shown + caplog.text] == []


def test_threads_can_share_a_connection(actions):
    refs = [WEB, GuestRef("pve2", "lxc", 101)] * 20
    with ThreadPoolExecutor(8) as pool:
        assert [config.name for config in pool.map(actions.config, refs)] == ["web", "dns"] * 20


def test_a_replaced_ca_file_counts_from_the_next_call(sim, tmp_path):
    file, own = tmp_path / "ca.pem", Path(sim.ca_file).read_bytes()
    connection = connect(sim, ca_file=file)
    for wrong in (trustme.CA().cert_pem.bytes(), b"no certificate"):
        file.write_bytes(own)
        assert "version" in connection.read("/version")
        file.unlink()
        file.write_bytes(wrong)
        with pytest.raises(errors.TlsError):
            connection.read("/version")
