import ast
import socket
import ssl
import sys
from pathlib import Path

import pytest
import trustme
from werkzeug import Response

from placement import client as public
from placement.client import Client
from tests.client.conftest import Wire


def test_a_closed_port_is_unavailable():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(public.ServiceUnavailable, match="Connection refused") as failed:
            Client(f"http://127.0.0.1:{unheard.getsockname()[1]}").health()
    assert (failed.value.status, failed.value.retry_after) == (None, None)


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)
        with pytest.raises(public.ServiceUnavailable, match=r"within 0\.05 seconds"):
            client.health()


def test_tls_is_verified_against_the_ca_file(site, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "other.pem"))

    with Wire(site.app, context) as wire:
        assert Client(wire.url, ca_file=tmp_path / "ours.pem").health().status == "ok"
        with pytest.raises(public.ServiceUnavailable, match="certificate verify failed"):
            Client(wire.url).health()


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (502, "<h1>Bad Gateway</h1>", public.ServiceUnavailable),
        (500, '{"errors": []}', public.PlacementError),
        (404, "<h1>Not Found</h1>", public.PlacementError),
        (200, "<h1>Sign in</h1>", public.PlacementError),
        (200, "[]", public.PlacementError),
        (200, "{}", public.PlacementError),
        (409, '{"errors": [{"detail": "New.", "code": "placement.later"}]}', public.Conflict),
    ],
)
def test_a_strange_answer_is_a_typed_error(client, wire, status, body, kind):
    for call in (client.health, client.claims, client.candidates):
        wire.before("GET", lambda _: Response(body, status))
        with pytest.raises(public.PlacementError) as failed:
            call()
        assert type(failed.value) is kind


def test_a_redirect_is_reported_and_not_followed(client, wire):
    wire.before("GET", lambda _: Response("", 307, {"Location": f"{wire.url}/elsewhere"}))
    with pytest.raises(public.PlacementError, match=r"points to .*/elsewhere"):
        client.health()
    assert len(wire.seen) == 1


def test_a_url_and_token_work_as_pasted(wire):
    assert Client(f" {wire.url}/ ", "\ufeffadmin\r\n").claims() == []


@pytest.mark.parametrize(
    "options",
    [
        {"url": "127.0.0.1:8778"},
        {"url": "http://127.0.0.1:port"},
        {"url": "http://me:SECRET@127.0.0.1"},
        {"token": "SECRET\nSECRET"},
        {"timeout": 0},
        {"ca_file": "missing.pem"},
    ],
)
def test_bad_settings_are_refused_without_showing_secrets(options):
    with pytest.raises(public.InvalidRequest) as refused:
        Client(**{"url": "http://127.0.0.1:1"} | options)
    assert "SECRET" not in str(refused.value) + repr(Client("http://127.0.0.1:1", "SECRET"))


def test_it_imports_only_requests_and_the_standard_library():
    sources = Path(public.__file__).parent.glob("*.py")
    nodes = [node for path in sources for node in ast.walk(ast.parse(path.read_text()))]
    names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    outside = {name.split(".")[0] for name in names if not name.startswith("placement.client")}
    assert outside - sys.stdlib_module_names == {"requests"}
