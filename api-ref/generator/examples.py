"""Records requests to the real application, and shows them the same way on every run."""

import json
import re
from dataclasses import dataclass
from hashlib import sha256
from http import HTTPStatus
from urllib.parse import urlsplit
from uuid import UUID

from placement.api.routing import ROUTES, Route
from placement.api.versions import HEADER, LATEST
from tests.support.api import Answer

FORM = "application/x-www-form-urlencoded"
WIDTH = 100
MOST_ITEMS = 4
_RANDOM = re.compile(r"\b([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32})\b")
_TASK = re.compile(r"(UPID:[\w.-]+)(:[0-9A-F]{8,9}){3}")


@dataclass
class Example:
    route: Route
    path: str
    version: int
    body: object
    answer: Answer
    keep: str | None

    def request(self):
        lines = [f"{self.route.method} {self.path}"]
        if not self.route.native:
            lines.append(f"{HEADER}: placement 1.{self.version}")
        if isinstance(self.body, bytes):
            lines += [f"Content-Type: {FORM}", "", self.body.decode()]
        elif self.body is not None:
            lines += ["Content-Type: application/json", "", _json(self.body, cut=False)]
        return "\n".join(lines)

    def reply(self):
        answer = self.answer
        lines = [f"{answer.status} {HTTPStatus(answer.status).phrase}"]
        if location := answer.headers.get("location"):
            lines.append(f"Location: {location.replace('//localhost', '//127.0.0.1:8778')}")
        if not answer.content:
            return "\n".join(lines)
        is_json = answer.headers["content-type"] == "application/json"
        if self.keep is None:
            return "\n".join(
                [*lines, "", _json(answer.json) if is_json else answer.content.decode()]
            )
        if is_json:
            kept = {k: v if re.search(self.keep, k) else "..." for k, v in answer.json.items()}
            return "\n".join([*lines, "", _json(kept)])
        kept = [line for line in answer.content.decode().splitlines() if re.search(self.keep, line)]
        return "\n".join([*lines, "", *kept, "..."])


class Recorder:
    def __init__(self, site, examples):
        self._site, self._examples = site, examples

    def __call__(self, request, body=None, *, version=LATEST, status=None, keep=None):
        """Send `"METHOD /path"`, and show it under the route that serves it.

        It must succeed, unless `status` names the refusal. `keep` is a pattern for the lines, or
        top-level keys, to show of a reply that is long or differs between runs. A body of bytes
        is sent as a form.
        """
        method, path = request.split(" ", 1)
        headers = {"Content-Type": FORM} if isinstance(body, bytes) else {}
        answer = self._site.api.request(method, path, body, version=f"1.{version}", headers=headers)
        as_meant = answer.status == status if status else answer.status < 400
        assert as_meant, (request, answer.status, answer.content)
        rule, _ = self._site.app.url_map.bind("localhost").match(urlsplit(path).path)
        [route] = [
            each
            for each in ROUTES
            if (each.method, each.path) == (method, rule) and each.since <= version <= each.until
        ]
        self._examples.append(Example(route, path, version, body, answer, keep))
        return answer


def steadied(text, seed):
    """Random UUIDs, markers and task ids become made-up ones, which keep apart as they did."""
    seen = {}

    def replace(match):
        digest = sha256(f"{seed}/{seen.setdefault(match[0], len(seen))}".encode()).hexdigest()[:32]
        return str(UUID(digest, version=4)) if "-" in match[0] else digest

    return _TASK.sub(r"\1:00001000:00002000:6B49D200", _RANDOM.sub(replace, text))


def _json(value, indent="", lead=0, *, cut=True):
    """What fits on a line stays on one, and a long list is cut short."""
    flat = json.dumps(value, ensure_ascii=False)
    if len(indent) + lead + len(flat) < WIDTH or not isinstance(value, list | dict):
        return flat
    deeper = indent + "  "
    if isinstance(value, dict):
        items = [
            f"{json.dumps(k)}: {_json(v, deeper, len(k) + 4, cut=cut)}" for k, v in value.items()
        ]
    else:
        items = [_json(each, deeper, cut=cut) for each in value]
        if cut and len(items) > MOST_ITEMS:
            items[2:] = ["..."]
    return f"{flat[0]}\n" + ",\n".join(deeper + item for item in items) + f"\n{indent}{flat[-1]}"
