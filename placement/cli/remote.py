"""What the commands that talk to the service share: its address, a token, and its refusals."""

import os
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from placement.cli.exits import Exit, Failure, exit_for
from placement.cli.output import Report, reporting
from placement.cli.values import options, read_text
from placement.files import default_state_folder
from placement.hosts import is_loopback

if TYPE_CHECKING:
    from placement.client import PlacementError

DEFAULT_URL = "http://127.0.0.1:8778"

project_option = click.option(
    "--project", metavar="NAME", help="For an admin: the project to work in."
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the outcome; change nothing.")
_connection_options = options(
    click.option(
        "--url",
        envvar="PLACEMENT_URL",
        default=DEFAULT_URL,
        metavar="URL",
        help=f"The service. [env: PLACEMENT_URL; default: {DEFAULT_URL}]",
    ),
    # There is no --token, since others can see a command line.
    click.option("--token-file", metavar="FILE", help="Has the token. [default: $PLACEMENT_TOKEN]"),
    click.option(
        "--ca-file",
        envvar="PLACEMENT_CA_FILE",
        metavar="FILE",
        help="The authority to trust for https. [env: PLACEMENT_CA_FILE]",
    ),
)


def remote(command: Callable[..., Report]) -> Callable[..., None]:
    """Call the command with a `Client` first, and print its report."""

    @wraps(command)
    def run(
        url: str,
        token_file: str | None,
        ca_file: str | None,
        project: str | None = None,
        **rest: Any,
    ) -> Report:
        from placement.client import Client, PlacementError

        if _is_here(url):
            os.environ["no_proxy"] = "*"  # A proxy would see the token, and reach its own loopback.
        token, source = _token(url, token_file)
        try:
            with Client(url, token, project=project, ca_file=ca_file) as client:
                return command(client, **rest)
        except PlacementError as error:
            raise _failure(error, token_source=source) from None

    # Click shows the options of the innermost decorator last, and these matter least.
    own = run.__dict__.pop("__click_params__", [])
    reported = reporting(_connection_options(run))
    reported.__dict__["__click_params__"] += own
    return reported


def _token(url: str, token_file: str | None) -> tuple[str, str] | tuple[None, None]:
    """Return the token, and where it came from."""
    if token_file is not None:  # An unset variable there must not fall back on the admin's token.
        return read_text(token_file, "token"), "stdin" if token_file == "-" else token_file
    for variable in ("PLACEMENT_TOKEN", "PLACEMENT_ADMIN_TOKEN"):
        if token := os.environ.get(variable):
            return token, variable
    first = str(default_state_folder() / "admin.token")
    # This machine's admin token is not for other machines to see.
    if _is_here(url) and os.access(first, os.R_OK):
        return read_text(first, "token"), first
    return None, None


def _is_here(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url.strip()).hostname or "")
    except ValueError:
        return False


def _failure(error: "PlacementError", *, token_source: str | None) -> Failure:
    from requests.exceptions import SSLError

    from placement import client

    match error:
        case client.Conflict(raw={"can_ever_fit": False}):
            return Failure(error.detail, Exit.NEVER_FITS)
        case client.Conflict(code="placement.reservation_does_not_fit"):
            is_hopeless = "next_start" in error.raw and error.raw["next_start"] is None
            return Failure(error.detail, Exit.NEVER_FITS if is_hopeless else Exit.NO_ROOM_NOW)
        case client.Unauthorized() if token_source is None:
            advice = "Set PLACEMENT_TOKEN, or give --token-file."
            return Failure(f"The service needs a token. {advice}", Exit.NOT_ALLOWED)
        case client.Unauthorized():
            return Failure(f"{error.detail} It came from {token_source}.", Exit.NOT_ALLOWED)
        case client.ServiceUnavailable(status=None):
            advice = "Is `pve-placement serve` running there?"
            if isinstance(error.__cause__, SSLError):
                advice = "Check that it speaks https, and that --ca-file names its authority."
            return Failure(f"{error.detail.rstrip('.')}. {advice}", Exit.SERVICE_DOWN)
        case client.ServiceUnavailable():
            return Failure(error.detail, Exit.SERVICE_DOWN)
        case client.InvalidRequest():
            return Failure(error.detail, Exit.BAD_INPUT)
        case client.WaitTimedOut():
            return Failure(f"{error.detail} The work goes on.", Exit.TIMED_OUT)
        case client.Forbidden() | client.NotFound() | client.Conflict():
            return Failure(error.detail, exit_for(error.code, error.status or 500))
    return Failure(error.detail)
