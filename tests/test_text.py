"""The config, token files and bodies take the same encodings, and name the same faults."""

import io
import sys
from contextlib import closing
from urllib.parse import quote

import pytest

from placement.cli.exits import Failure
from placement.cli.values import read_text
from placement.config.load import Config
from placement.errors import SetupError
from tests.support.site import Site

CLUSTER = '[[cluster]]\nname = "lab"\nurls = "pve1.example.org"\ntoken_file = "token"\n'


@pytest.fixture
def readers(tmp_path, monkeypatch):
    """Each takes the bytes of a Proxmox token, and gives its text."""
    token, config = tmp_path / "token", tmp_path / "cluster.toml"
    config.write_text(CLUSTER)

    def token_file(data):
        token.write_bytes(data)
        return Config(config).settings.clusters[0].api_token()

    def option(data):
        token.write_bytes(data)
        return read_text(str(token), "token")

    def stdin(data):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return read_text("-", "token")

    return token_file, option, stdin


@pytest.mark.parametrize("bom", ["", "\ufeff"], ids=["plain", "BOM"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_is_read_however_it_was_saved(readers, api, tmp_path, encoding, bom):
    def saved(text):
        return f"{bom}{text}\r\n".encode(encoding)

    assert {read(saved("a@pve!b=c")) for read in readers} == {"a@pve!b=c"}
    (tmp_path / "other.toml").write_bytes(saved("# café\r\nworkers = 3"))
    assert Config(tmp_path / "other.toml").settings.workers == 3
    headers = {"Content-Type": "application/json"}
    made = api.post("/resource_providers", saved('{"name": "café"}'), headers=headers)
    assert made.ok()["name"] == "café"
    assert (
        api.post("/resource_providers", saved(r'{"name": "\u0000"}'), headers=headers).status == 400
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\na@pve!b=hunter2\xe9\n", "not UTF-8 text, at line 2"),
        (b"\xef\xbb\xbfhunter2\n\xe9\n", "not UTF-8 text, at line 2"),
        ("\ufeff\u010a\nhunter2".encode("utf-16-le")[:-1], "not UTF-16-LE text, at line 2"),
    ],
    ids=["Latin-1", "Latin-1 after a BOM", "UTF-16 cut short"],
)
def test_bad_bytes_are_named_by_line_and_never_quoted(readers, api, data, cause):
    for read in readers:
        with pytest.raises((SetupError, Failure), match=cause) as refusal:
            read(data)
        assert "hunter2" not in str(refusal.value)
    answer = api.put("/claims/web", data)
    assert answer.status == 400
    assert f"The body is {cause}." in answer.error["detail"]


def test_ssh_keys_saved_on_windows_lose_their_carriage_returns(tmp_path):
    (tmp_path / "keys").write_bytes(b"ssh-ed25519 A\r\nssh-ed25519 B\r\n")
    assert read_text(str(tmp_path / "keys"), "SSH keys") == "ssh-ed25519 A\nssh-ed25519 B"


def test_a_name_that_the_databases_encoding_lacks_is_refused(postgres, tmp_path, clock):
    postgres.execute("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    with closing(Site(tmp_path, postgres.url("latin"), {}, clock)) as site:
        for refused in (
            site.api.post("/resource_providers", {"name": "東京"}),
            site.api.get("/claims/" + quote("東京")),
        ):
            assert (refused.status, "database's encoding lacks" in refused.detail) == (400, True)
        assert site.api.post("/resource_providers", {"name": "café"}).ok()["name"] == "café"
