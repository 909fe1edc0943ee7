"""OpenStack Placement, which we are compared with.

Its import name is `placement`, like ours, so it lives in a virtual environment of its own and
always runs isolated from the current folder.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.traffic import Target
from tests.support.postgres import free_port
from tests.support.server import wait_until

PACKAGES = (
    "openstack-placement==16.0.0",
    "os-resource-classes==1.1.0",
    "os-traits==3.9.0",
    "SQLAlchemy==2.1.10",
    "gunicorn==27.0.1",
    "psycopg2-binary==2.9.13",
)
CONFIG = """\
[DEFAULT]
use_stderr = true
default_log_levels = placement=WARN,alembic=WARN,oslo_policy=ERROR
[api]
auth_strategy = noauth2
[placement_database]
connection = {database}
"""


def install() -> Path:
    """The environment's folder of programs. It is built on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    venv = cache / "pve-placement-bench"
    stamp, wanted = venv / "installed.txt", "\n".join(PACKAGES)
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing OpenStack Placement in {venv}", file=sys.stderr)
        subprocess.run([sys.executable, "-I", "-m", "venv", "--clear", venv], check=True)
        pip = [venv / "bin/python", "-I", "-m", "pip", "install", "-q"]
        subprocess.run([*pip, *PACKAGES], check=True, stdout=sys.stderr)
        stamp.write_text(wanted)
    return venv / "bin"


@contextmanager
def serving(folder: Path, postgres_url: str, workers: int = 2) -> Iterator[Target]:
    programs, port = install(), free_port()
    python, config = [programs / "python", "-I"], folder / "placement.conf"
    database = postgres_url.replace("postgresql:", "postgresql+psycopg2:")
    config.write_text(CONFIG.format(database=database))
    environment = os.environ | {"OS_PLACEMENT_CONFIG_DIR": str(folder)}
    with (folder / "peer.log").open("w") as log:
        manage = [*python, programs / "placement-manage", "--config-file", config, "db", "sync"]
        # Importing it seeds the traits and classes, which its workers would otherwise race to do.
        for command in (manage, [*python, "-c", "import placement.wsgi.api"]):
            subprocess.run(command, check=True, cwd=folder, env=environment, stderr=log)
        options = [f"--bind=127.0.0.1:{port}", f"--workers={workers}", "--timeout=300"]
        server = subprocess.Popen(
            [*python, "-m", "gunicorn", *options, "--no-control-socket", "placement.wsgi.api"],
            cwd=folder,
            env=environment,
            stderr=log,
        )
    target = Target(f"http://127.0.0.1:{port}", "admin")

    def answers() -> bool:
        with suppress(OSError):
            return target.again().send("GET", "/")[0] == 200
        return False

    try:
        wait_until(answers)
        yield target
    finally:
        server.terminate()
        server.wait()
