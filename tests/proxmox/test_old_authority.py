"""Proxmox's own authority often has no key usage extension, which Python 3.13 objects to."""

import ssl
import sys

import pytest
import trustme
import urllib3.connection
from cryptography import x509

from placement.proxmox import Actions, errors
from placement.simulator import Simulator
from tests.proxmox.conftest import connect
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
    if sys.version_info < (3, 13):
        monkeypatch.setattr(urllib3.connection, "create_urllib3_context", as_in_python_3_13)
    with Simulator(with_nodes(1)) as running:
        yield running


@pytest.fixture(params=["token", "password"])
def version(sim, request):
    access = sim.cluster.access
    sign_in = {"user": access.user, "password": access.password}
    options = sign_in if request.param == "password" else {}
    return lambda url, **more: Actions(
        connect(sim, urls=[url], retries=0, **options, **more)
    ).version()


def test_it_is_trusted_though_a_plain_client_refuses_it(sim, version):
    with pytest.raises(OSError, match="key usage"):
        sim.client().version.get()
    assert version(sim.url).startswith("9.")


def test_it_is_trusted_when_the_environment_names_it(sim, version, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", sim.ca_file)
    assert version(sim.url, ca_file=None).startswith("9.")


def test_the_host_name_must_still_match(sim, version):
    with pytest.raises(errors.TlsError, match=r"mismatch.*localhost"):
        version(sim.url.replace("127.0.0.1", "localhost"))
