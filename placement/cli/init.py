"""`init`."""

import json
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from placement.cli.doctor import described, examine, has_failed
from placement.cli.exits import Exit, Failure
from placement.cli.local import USUAL_CONFIG
from placement.cli.values import read_text
from placement.errors import SetupError, listing
from placement.files import write_private
from placement.logs import printable

if TYPE_CHECKING:
    from placement.config.cluster import ClusterSettings
    from placement.doctor.checks import Examination

TOKEN_HELP = """
It takes an API token that may read. To make one, run on a Proxmox node:

  pveum user add placement@pve || true
  pveum user token add placement@pve sync || true
  pveum acl modify / --roles PVEAuditor --users placement@pve --tokens 'placement@pve!sync'

A user or token that exists stays as it is, and so does the token's secret.
"""
_CA_HELP = """
Proxmox signs its certificate with an authority of its own. To trust that,
fetch its file in another terminal:

  {command}

Or answer `insecure` to check no certificate. Then whoever is between here and
Proxmox can read the token.
"""
_STORAGE_HELP = """
A claim that names no storage gets the default one. With `{none}`, it gets
whichever scores best, so that like guests can end up on unlike storages.
"""
_NO_STORAGE = "none"
_OPTION_BY_KEY = {"urls": "--proxmox-url", "ca_file": "--proxmox-ca-file", "name": "--cluster"}
_CONFIG = """\
# Holds a secret. A running service follows edits, and `pve-placement doctor` checks them.
# Keys of the whole service, such as bind and database, go here, above [[cluster]].

[[cluster]]
{keys}
# vmid_range = [10000, 19999]
# reserved_memory_mb = "4G"
# pools = {{ gold = ["pve1", "pve2"] }}
"""


@click.command()
@click.option("--proxmox-url", "urls", multiple=True, metavar="URL", help="Of a node, or several.")
@click.option(
    "--proxmox-token-file",
    "token_file",
    default="-",
    metavar="FILE",
    help="Has the API token, or its secret. [default: stdin, or a hidden prompt]",
)
@click.option(
    "--proxmox-token-id",
    "token_id",
    default="placement@pve!sync",
    metavar="ID",
    show_default=True,
    help="Whose secret it is, if the token does not say.",
)
@click.option(
    "--proxmox-ca-file", "ca_file", metavar="FILE", help="The cluster's /etc/pve/pve-root-ca.pem."
)
@click.option("--proxmox-insecure", "insecure", is_flag=True, help="Check no certificate.")
@click.option("--cluster", "name", metavar="NAME", help="What to call it. [default: Proxmox's]")
@click.option(
    "--default-storage",
    "storage",
    metavar="ID",
    help="For claims that name no storage. [default: asked at a terminal, else none]",
)
@click.option(
    "--config",
    type=click.Path(path_type=Path, dir_okay=False),
    default=USUAL_CONFIG,
    envvar="PLACEMENT_CONFIG",
    metavar="FILE",
    help=f"The file to write. [env: PLACEMENT_CONFIG; default: {USUAL_CONFIG}]",
)
@click.option("--replace", is_flag=True, help="Overwrite that file if it exists.")
def init(
    urls: tuple[str, ...],
    token_file: str,
    token_id: str,
    ca_file: str | None,
    insecure: bool,
    name: str | None,
    storage: str | None,
    config: Path,
    replace: bool,
) -> None:
    """Connect to your cluster, check it, and write the config.

    At a terminal it asks for what is missing. It changes nothing on Proxmox.
    """
    can_ask = sys.stdin.isatty()
    if ca_file and insecure:
        raise click.UsageError("Give --proxmox-ca-file or --proxmox-insecure, not both.")
    if not (urls or can_ask):
        raise click.UsageError("Give --proxmox-url, as in --proxmox-url pve1.example.org.")
    if config.exists() and not replace:
        if not (can_ask and click.confirm(printable(f"{config} exists. Replace it?"))):
            raise Failure(f"{config} exists, and stays. Give --replace, or another --config.")
        replace = True
    table: dict[str, Any] = {"name": name or "pve"}
    table["urls"] = list(urls or [click.prompt("Address of a Proxmox node")])
    if can_ask and token_file == "-":
        click.echo(TOKEN_HELP)
    table["token"] = _token(token_file, token_id, can_ask)
    table |= _trust(ca_file, insecure)
    examination = _examined(table, can_ask, token_id)
    table |= _default_storage(examination, storage, can_ask)
    table |= {"urls": list(examination.settings.urls), "name": name or _own_name(examination)}
    if config.exists() and not replace:
        raise Failure(f"{config} has appeared meanwhile, and stays.")
    keys = "\n".join(f"{key} = {_toml(value)}" for key, value in table.items())
    write_private(config, _CONFIG.format(keys=keys).encode())
    click.echo(printable(f"Wrote {config}. Now run:"))
    click.echo(f"\n  pve-placement serve --config {printable(shlex.quote(str(config)))}")


def _token(path: str, token_id: str, can_ask: bool) -> str:
    text = read_text(path, "token or its secret").strip().removeprefix("PVEAPIToken=")
    if "!" in text:
        return text
    if can_ask and path == "-":
        token_id = click.prompt("Token ID", default=token_id)
    return f"{token_id.strip()}={text}"


def _trust(ca_file: str | None, insecure: bool) -> dict[str, Any]:
    if insecure:
        return {"verify_tls": False}
    return {"ca_file": str(Path(ca_file).expanduser().absolute())} if ca_file else {}


def _settings(table: dict[str, Any]) -> "ClusterSettings":
    from placement.config.load import parse_settings

    try:
        return parse_settings({"cluster": [table]}).clusters[0]
    except SetupError as error:
        cause = str(error).partition("cluster[0]")[2].lstrip(".: ")
        cause = re.sub(r"^(\w+)(\[\d+\])?(?=:)", lambda m: _OPTION_BY_KEY.get(m[1], m[0]), cause)
        raise Failure(cause or str(error), Exit.BAD_INPUT) from None


def _examined(table: dict[str, Any], can_ask: bool, token_id: str) -> "Examination":
    """Repeat the checks until they pass, putting the person's answers into `table`."""
    from placement.doctor.checks import Examination

    while True:
        examination = Examination(_settings(table))
        findings = examine(examination)
        failed = [each for each in findings if each.level == "failed"]
        distrusted = [each for each in failed if each.check == "tls" and each.commands]
        if can_ask and distrusted:
            table.pop("ca_file", None)
            table |= _ask_for_trust(distrusted[0].commands[0])
            continue
        for line in described(findings):
            click.echo(printable(line))
        if not has_failed(findings):
            return examination
        if not (can_ask and click.confirm("Mend that, and then check again?", default=True)):
            hint = " Give the authority with --proxmox-ca-file." if distrusted else ""
            raise Failure(f"Nothing was written, since the service could not work yet.{hint}")
        if any(each.check == "sign-in" for each in failed):
            table["token"] = _token("-", token_id, can_ask)
        elif examination.view is None:
            table["urls"] = [click.prompt("Address of a Proxmox node", default=table["urls"][0])]


def _ask_for_trust(command: str) -> dict[str, Any]:
    from placement.doctor.checks import ROOT_CA

    click.echo(_CA_HELP.format(command=printable(command)))
    default = ROOT_CA if Path(ROOT_CA).exists() else Path(ROOT_CA).name
    while True:
        answer = click.prompt("The authority's file", default=default).strip()
        if answer.lower() == "insecure" or Path(answer).expanduser().is_file():
            return _trust(answer, answer.lower() == "insecure")
        click.echo(printable(f"There is no file {answer}."))


def _default_storage(
    examination: "Examination", given: str | None, can_ask: bool
) -> dict[str, str]:
    """Check the storage that was given, or ask for one if there is a choice."""
    from placement.doctor.storage_policy import candidates

    assert examination.view is not None
    names = candidates(examination.view)
    if given is None and can_ask and len(names) > 1:
        click.echo(_STORAGE_HELP.format(none=_NO_STORAGE))
        choice = click.Choice([*map(printable, names), _NO_STORAGE], case_sensitive=False)
        given = click.prompt("Default storage", type=choice, default=printable(names[0]))
    wanted = (given or "").strip().lower()
    if found := next((each for each in names if each.lower() == wanted), None):
        return {"default_storage": found}
    if given is None or wanted == _NO_STORAGE:
        return {}
    raise Failure(f"--default-storage: guests' disks can go to {listing(names)}.", Exit.BAD_INPUT)


def _own_name(examination: "Examination") -> str:
    """Return the cluster's name.

    A node that is in no cluster lends its own name.
    """
    view = examination.view
    assert view is not None
    return view.cluster_name or next(iter(view.nodes))


def _toml(value: object) -> str:
    # JSON's strings, lists and booleans are TOML's too, but TOML wants DEL escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
