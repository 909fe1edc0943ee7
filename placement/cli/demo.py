"""`demo`: the real service, on a simulated cluster and a throwaway database."""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from typing import Any

import click

from placement.cli import busy_demo
from placement.cli.local import bind_option, load_config
from placement.errors import SetupError

WELCOME = """\
pve-placement is serving a simulated Proxmox cluster of six nodes. Ctrl-C ends it for good.

List the nodes of the pool gold that have room, best first:

  curl -H {auth} '{url}/allocation_candidates?resources=VCPU:2,MEMORY_MB:4096,DISK_GB:20\
&required=CUSTOM_POOL_GOLD'

Claim the best of them, with a storage, a VMID and an address:

  curl -H {auth} -X PUT '{url}/claims/web-1' -d '{{"resources": {{"VCPU": 2, "MEMORY_MB": 4096, \
"DISK_GB": 20}}, "required": ["CUSTOM_POOL_GOLD"], "ip_pool": "prod"}}'

Or use the command line:

  export PLACEMENT_URL={url} PLACEMENT_TOKEN={token}
  {program} nodes

For a patch night in miniature, try `roll --migrate --reboot` in place of `nodes`.
The dashboard is at {url}/ui/ and takes the same token.
`demo --busy` gives it teams, a drain and trouble to show.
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
    settings = _settings(json.loads(access)) | (busy_demo.SETTINGS if busy else {})
    config = load_config(None, bind=bind, state_dir=folder, **settings)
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
    welcome = WELCOME.format(url=f"http://{bind}", auth=auth, token=shown, program=_program())
    Server(service, when_ready=lambda _: click.echo(welcome)).run()


def _program() -> str:
    """Return how to call this command from another terminal, where no virtual environment is
    active.
    """
    path = os.path.abspath(sys.argv[0])
    return shlex.join([sys.executable, "-m", "placement"] if path.endswith(".py") else [path])


def _settings(access: dict[str, Any]) -> dict[str, Any]:
    from placement.simulator.sample import POOLS

    lab = {"name": "lab", "pools": POOLS, "sync_interval": "2s", "parallel_migrations": 8}
    allowed = {f"allow_{each}": True for each in ("create", "destroy", "migrate", "reboot")}
    addresses = {"network": "192.0.2.0/24", "range": ["192.0.2.10", "192.0.2.200"]}
    return {
        "log_level": "warning",
        "cluster": [lab | access | allowed],
        "ip_pools": {"prod": addresses | {"gateway": "192.0.2.1"}},
    }
