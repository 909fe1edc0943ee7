"""`demo`: the real service, on a simulated cluster and a throwaway database."""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from placement.cli import busy_demo
from placement.cli.local import bind_option, load_config
from placement.errors import SetupError

WELCOME = """\
pve-placement is serving a simulated Proxmox cluster of six nodes. Ctrl-C ends it for good.

List the nodes of the pool gold where a guest fits, best first:

  curl -H {auth} '{url}/allocation_candidates?resources=VCPU:2,MEMORY_MB:4096,DISK_GB:20\
&required=CUSTOM_POOL_GOLD'

Claim the best of them, with a storage, a VMID and an address:

  curl -H {auth} -X PUT '{url}/claims/web-1' -d '{{"resources": {{"VCPU": 2, "MEMORY_MB": 4096, \
"DISK_GB": 20}}, "required": ["CUSTOM_POOL_GOLD"], "ip_pool": "prod"}}'

Or use the command line:

  export PLACEMENT_URL={url} PLACEMENT_TOKEN={token} PLACEMENT_CONFIG={config}
  {program} nodes

That config file is yours to edit: changes apply at once. docs/guides/ has things to try.
For a patch night in miniature, try `roll --migrate --reboot` in place of `nodes`.
The dashboard is at {url}/ui/ and takes the same token.
`demo --busy` gives it teams, a drain and trouble to show.
"""

CONFIG = """\
# The demo's config. Edits apply at once, and the file is deleted when the demo ends.
state_dir = {state_dir}
log_level = "warning"

[[cluster]]
name = "lab"
urls = {urls}
token = {token}
ca_file = {ca_file}
pools = {{ gold = {gold}, silver = {silver} }}
sync_interval = "2s"
parallel_migrations = 8
allow_create = true
allow_destroy = true
allow_migrate = true
allow_reboot = true

[ip_pools.prod]
network = "192.0.2.0/24"
range = ["192.0.2.10", "192.0.2.200"]
gateway = "192.0.2.1"
"""


@click.command()
@bind_option
@click.option("--busy", is_flag=True, help="With teams, a drain and things that need attention.")
def demo(bind: str | None, busy: bool) -> None:
    """Try it out: serve on a simulated cluster."""
    folder, owner = tempfile.mkdtemp(prefix="pve-placement-demo-"), os.getpid()
    # A process of its own, since gunicorn must not fork while the simulator's threads run.
    command = [sys.executable, "-m", "placement.simulator", *(["--busy"] if busy else [])]
    simulator = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        _serve(bind, folder, simulator, busy=busy)
    finally:
        if os.getpid() == owner:  # Gunicorn's workers also leave through here.
            simulator.terminate()
            shutil.rmtree(folder, ignore_errors=True)


def _serve(
    bind: str | None, folder: str, simulator: "subprocess.Popen[bytes]", *, busy: bool
) -> None:
    from placement.api.server import Server
    from placement.leader import Term
    from placement.service import ADMIN_TOKEN_VARIABLE, Service, is_loopback

    if simulator.stdout is None or not (access := simulator.stdout.readline()):
        raise SetupError("The simulator did not start.")
    path = _write_config(folder, json.loads(access), busy=busy)
    config = load_config(path, bind=bind)
    bind = config.settings.bind
    token, shown = os.environ.get(ADMIN_TOKEN_VARIABLE, "").strip(), f'"${ADMIN_TOKEN_VARIABLE}"'
    if not token:
        token = shown = "demo" if is_loopback(bind) else secrets.token_hex(16)
        os.environ[ADMIN_TOKEN_VARIABLE] = token
    service = Service.for_serving(config)
    term = Term.win(service.ledger, by_force=True)
    assert term is not None
    service.syncer.run_once(term)  # So that the very first request finds the nodes.
    term.resign()
    if busy:
        busy_demo.stage(service, token)
    service.close()
    auth = shlex.quote(f"X-Auth-Token: {shown}") if shown == token else f'"X-Auth-Token: "{shown}'
    welcome = WELCOME.format(
        url=f"http://{bind}",
        auth=auth,
        token=shown,
        program=_program(),
        config=shlex.quote(str(path)),
    )
    Server(service, when_ready=lambda _: click.echo(welcome)).run()


def _program() -> str:
    """Return how to call this command from another terminal, where no virtual environment is
    active.
    """
    path = os.path.abspath(sys.argv[0])
    return shlex.join([sys.executable, "-m", "placement"] if path.endswith(".py") else [path])


def _write_config(folder: str, access: dict[str, Any], *, busy: bool) -> Path:
    """Write a real config file, so that the reader can try settings and make tokens."""
    from placement.simulator.sample import POOLS

    values = access | POOLS | {"state_dir": folder}
    text = CONFIG.format_map({key: json.dumps(v, ensure_ascii=False) for key, v in values.items()})
    path = Path(folder, "placement.toml")
    path.touch(mode=0o600)
    path.write_text(text + (busy_demo.CONFIG if busy else ""), encoding="utf-8")
    return path
