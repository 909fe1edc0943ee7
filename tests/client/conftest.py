"""The service behind a real socket, with a place to step in between the client's requests."""

from threading import Thread

import pytest
from werkzeug import Request
from werkzeug.serving import make_server

from placement.client import Client
from tests.support.api import ADMIN_TOKEN


class Wire:
    def __init__(self, app, ssl_context=None):
        self.app, self.seen, self._hooks = app, [], []
        self._server = make_server("127.0.0.1", 0, self, threaded=True, ssl_context=ssl_context)
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self._server.port}"

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def before(self, method, hook, times=1):
        """`hook(request)` runs before the next such request. A response from it is the answer."""
        self._hooks += [(method, hook)] * times

    def sent(self, method):
        return [request for request in self.seen if request.method == method]

    def __call__(self, environ, start_response):
        request = Request(environ)
        request.get_data()
        self.seen.append(request)
        due = next((each for each in self._hooks if each[0] == request.method), None)
        if due:
            self._hooks.remove(due)
        answer = due and due[1](request)
        return (answer if callable(answer) else self.pass_on(request))(environ, start_response)

    def pass_on(self, request):
        return self.app.test_client().open(
            request.environ["RAW_URI"],
            method=request.method,
            headers=list(request.headers),
            data=request.data,
        )


@pytest.fixture
def site(make_site):
    return make_site(
        ip_pools={"one": {"network": "192.0.2.0/24", "addresses": ["192.0.2.7"]}},
        quotas={"small": {"claims": 1, "resources": {"VCPU": 4}}},
    )


@pytest.fixture
def nodes(api):
    return {name: api.add_provider(name, VCPU=8, MEMORY_MB=8192) for name in "abc"}


@pytest.fixture
def wire(site):
    with Wire(site.app) as wire:
        yield wire


@pytest.fixture
def client(wire):
    with Client(wire.url, ADMIN_TOKEN) as client:
        yield client
