"""A terse client for tests. It speaks to the app in this process, or over a socket."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Barrier
from urllib.parse import urlsplit
from uuid import uuid4

ADMIN_TOKEN = "admin"


@dataclass
class Answer:
    status: int
    headers: dict  # Names are in lower case.
    content: bytes

    @property
    def json(self):
        return json.loads(self.content) if self.content else None

    @property
    def error(self):
        return self.json["errors"][0]

    @property
    def code(self):
        return self.error["code"]

    @property
    def detail(self):
        return self.error["detail"]

    def ok(self):
        assert self.status < 300, (self.status, self.content)
        return self.json


def over_http(url):
    def send(method, path, headers, body):
        connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        try:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return Answer(reply.status, _lowered(reply.headers), reply.read())
        finally:
            connection.close()

    return send


def in_process(app):
    def send(method, path, headers, body):
        reply = app.test_client().open(path, method=method, headers=headers, data=body)
        return Answer(reply.status_code, _lowered(reply.headers), reply.data)

    return send


def _lowered(headers):
    return {name.lower(): value for name, value in headers.items()}


def at_once(work, items):
    """`work(item)` for every item, each in a thread of its own, all let go together."""
    items = list(items)
    start = Barrier(len(items))

    def run(item):
        start.wait()
        return work(item)

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(run, items))


def holding(allocations, generation=None, project="tests", type="INSTANCE"):
    """The body that gives a consumer `{provider: {class: amount}}`."""
    return {
        "allocations": {uuid: {"resources": held} for uuid, held in allocations.items()},
        "consumer_generation": generation,
        "project_id": project,
        "user_id": "tester",
        "consumer_type": type,
    }


class Api:
    def __init__(self, send, token=ADMIN_TOKEN):
        self._send, self.token = send, token

    def with_token(self, token):
        return Api(self._send, token)

    def request(self, method, path, body=None, *, version="1.39", headers=None):
        """`body` is sent as JSON unless it is bytes. `version=None` sends no version header."""
        sent = {"X-Auth-Token": self.token} if self.token else {}
        if version:
            sent["OpenStack-API-Version"] = f"placement {version}"
        if body is not None:
            sent["Content-Type"] = "application/json"
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
        sent = {
            name: value for name, value in (sent | (headers or {})).items() if value is not None
        }
        return self._send(method, path, sent, body)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def put(self, path, body=None, **options):
        return self.request("PUT", path, body, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)

    def add_provider(self, name, parent=None, traits=(), aggregates=(), **inventories):
        """An inventory is a total, or a whole record. Returns the UUID."""
        made = self.post("/resource_providers", {"name": name, "parent_provider_uuid": parent}).ok()
        for custom in (each for each in inventories if each.startswith("CUSTOM_")):
            self.put(f"/resource_classes/{custom}").ok()
        for custom in (each for each in traits if each.startswith("CUSTOM_")):
            self.put(f"/traits/{custom}").ok()
        records = {c: n if isinstance(n, dict) else {"total": n} for c, n in inventories.items()}
        parts = {"inventories": records, "traits": list(traits), "aggregates": list(aggregates)}
        for part, value in parts.items():
            if value:
                self.set_on_provider(made["uuid"], part, value)
        return made["uuid"]

    def set_on_provider(self, uuid, part, value):
        path = f"/resource_providers/{uuid}"
        generation = self.get(path).ok()["generation"]
        self.put(f"{path}/{part}", {part: value, "resource_provider_generation": generation}).ok()

    def providers(self):
        """UUIDs by name."""
        listed = self.get("/resource_providers").ok()["resource_providers"]
        return {provider["name"]: provider["uuid"] for provider in listed}

    def usage(self, uuid):
        return self.get(f"/resource_providers/{uuid}/usages").ok()["usages"]

    def allocate(self, allocations, consumer=None, **options):
        return self.put(f"/allocations/{consumer or uuid4()}", holding(allocations, **options))

    def held_by(self, consumer):
        held = self.get(f"/allocations/{consumer}").ok()["allocations"]
        return {uuid: entry["resources"] for uuid, entry in held.items()}

    def candidates(self, query):
        """The candidates in order, each as the names of its providers joined by `+`."""
        names = {uuid: name for name, uuid in self.providers().items()}
        found = self.get(f"/allocation_candidates?{query}").ok()["allocation_requests"]
        return ["+".join(sorted(names[uuid] for uuid in each["allocations"])) for each in found]

    def claim(self, name, resources, **more):
        return self.put(f"/claims/{name}", {"resources": resources, **more}, version=None)
