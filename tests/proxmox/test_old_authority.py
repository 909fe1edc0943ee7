"""Proxmox's own authority often has no key usage extension, which Python 3.13 objects to."""

import ssl

import pytest
import trustme
import urllib3.connection
from cryptography import x509

from placement.proxmox import Actions, Connection, Endpoint, errors
from placement.simulator import Simulator
from tests.support.lab import with_nodes


@pytest.fixture
def sim(monkeypatch):
    add, make = x509.CertificateBuilder.add_extension, urllib3.connection.create_urllib3_context

    def without_key_usage(builder, extension, critical):
        return (
            builder if isinstance(extension, x509.KeyUsage) else add(builder, extension, critical)
        )

    def as_in_python_3_13(*args, **options):
        context = make(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    issue = trustme.CA.issue_cert
    monkeypatch.setattr(trustme.CA, "issue_cert", lambda ca, address, *_: issue(ca, address))
    monkeypatch.setattr(x509.CertificateBuilder, "add_extension", without_key_usage)
    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", as_in_python_3_13)
    with Simulator(with_nodes(1)) as running:
        yield running


def version(sim, url):
    return Actions(
        Connection(Endpoint([url], token=sim.token, ca_file=sim.ca_file, retries=0))
    ).version()


def test_it_is_trusted_though_a_plain_client_refuses_it(sim):
    with pytest.raises(OSError, match="key usage"):
        sim.client().version.get()
    assert version(sim, sim.url).startswith("9.")


def test_the_host_name_must_still_match(sim):
    with pytest.raises(errors.TlsError, match="localhost"):
        version(sim, sim.url.replace("127.0.0.1", "localhost"))
