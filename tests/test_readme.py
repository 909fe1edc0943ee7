"""The README's commands work, and the manual's links lead somewhere."""

import json
import re
from pathlib import Path

from tests.support.pages import ROOT, Terminal, commands_in
from tests.support.postgres import free_port

PAGES = [
    *ROOT.glob("*.md"),
    *(p for top in ("docs", "api-ref", "examples") for p in (ROOT / top).rglob("*.md")),
]


def is_part_of(shown, whole):
    if isinstance(shown, dict):
        return all(is_part_of(value, whole[key]) for key, value in shown.items())
    return shown == whole


def test_the_demo_answers_the_claim_as_shown(tmp_path):
    run, _test, claim = commands_in("README.md")
    shown = json.loads(re.search(r"```json\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1])
    bind = f"127.0.0.1:{free_port()}"
    with Terminal(tmp_path, TMPDIR=str(tmp_path)) as terminal:
        # What comes before is the installing, which CI tries apart.
        terminal.start(f"{run.rpartition('.venv/bin/')[2]} --bind {bind}", until="/ui/")
        first, again = (
            json.loads(terminal.run(claim.replace("127.0.0.1:8778", bind))) for _ in "12"
        )
    assert is_part_of(shown, first), first
    assert again == first


def test_ci_runs_the_test_command():
    assert commands_in("README.md")[1] in (ROOT / ".ci/run").read_text()


def test_no_table_is_cut_in_two():
    for page in PAGES:
        for table in re.findall(r"(?:^\|.*\n)+", page.read_text(), re.M):
            assert re.match(r".*\n\| ?:?-", table), f"{page}: {table[:80]}"


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = Path(page.parent, target) if target else page
            assert path.exists(), f"{page}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
                slugs = [
                    re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings
                ]
                assert anchor in slugs, f"{page}: {target}#{anchor}"
