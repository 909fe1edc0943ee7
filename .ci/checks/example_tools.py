"""The real programs that run examples/, and what to look at afterwards."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

from needs import missing

from tests.support.server import COMMAND, clean_environment

CHECKOUT = Path(__file__).parents[2]
EXAMPLES = CHECKOUT / "examples"


@cache
def tools():
    """The folder that .ci/install-tools has filled."""
    if not shutil.which("micromamba"):
        missing("micromamba is not installed, so the tools that run examples/ are not either.")
    script = CHECKOUT / ".ci/install-tools"
    return Path(subprocess.check_output([script], text=True).strip())


def run_program(*command, status=0, **options):
    """Its output and errors together, once it has ended with `status`."""
    ended = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        **options,
    )
    assert ended.returncode == status, ended.stdout
    return ended.stdout


def claimer_token(demo, folder):
    """With no more rights than automation needs, and unmistakable in a log."""
    [database] = demo.temporary.glob("*/*.db")
    command = [*COMMAND, "tokens", "create", "example", "--database", f"sqlite:///{database}"]
    return subprocess.check_output(command, env=clean_environment(folder), text=True).strip()


def claims(api):
    return {claim["name"]: claim for claim in api.get("/claims").ok()["claims"]}


def usages(api):
    return {name: api.usage(uuid) for name, uuid in api.providers().items()}
