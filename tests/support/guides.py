"""Follows a guide of docs/guides on a fresh demo, as docs/guides/README.md tells its reader to."""

import re
import shutil
import tomllib
from contextlib import contextmanager
from pathlib import Path

from tests.support.demo import running_demo
from tests.support.pages import ROOT, Terminal, commands_of
from tests.support.site import write_config

GUIDES = ROOT / "docs/guides"


def blocks_in(name):
    """Each fenced block of the guide, as its language and its text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (GUIDES / f"{name}.md").read_text(), re.M | re.S)


def with_snippet(settings, snippet):
    """The settings, once the reader has put the TOML snippet in."""
    merged = dict(settings)
    for key, value in tomllib.loads(snippet).items():
        if key == "cluster":
            [cluster], [keys] = settings[key], value
            merged[key] = [cluster | keys]
        else:
            merged[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    return merged


@contextmanager
def following(name, folder, **variables):
    """Gives the demo after the guide's last step, with all that its commands `printed`.

    A `text` block must be part of what the commands just before it printed.
    """
    left_out = shutil.ignore_patterns(".terraform*", "*.tfstate*")
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=left_out)
    with running_demo(folder) as demo, Terminal(folder) as terminal:
        terminal.environment |= variables
        terminal.run(re.search(r"export .*", demo.welcome)[0])
        config = Path(terminal.environment["PLACEMENT_CONFIG"])
        demo.printed = latest = ""
        for language, text in blocks_in(name):
            if language == "toml":
                write_config(config, with_snippet(tomllib.loads(config.read_text()), text))
            elif language == "sh":
                # The braces keep a line's comment from swallowing the check of its status.
                latest = "".join(terminal.run(f"{{ {line}\n}} 2>&1") for line in commands_of(text))
                demo.printed += latest
            else:
                assert text in latest, latest
        yield demo


def placements(demo, project="admin"):
    claims = demo.api.get(f"/claims?project={project}").ok()["claims"]
    return {claim["name"]: claim["placement"] for claim in claims}


def nodes_of_guests(demo):
    return {guest["name"]: guest["node"] for guest in demo.api.get("/guests").ok()["guests"]}


def subjects(demo, action):
    """Those of the events with this action, oldest first."""
    events = demo.api.get(f"/events?action={action}").ok()["events"]
    return [event["subject"] for event in reversed(events)]
