"""How a command ends: with a sentence, and a status that a script can act on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NoReturn

import click

from placement.errors import Refusal, SetupError
from placement.logs import printable


class Exit(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    NO_ROOM_NOW = 3
    NEVER_FITS = 4
    SERVICE_DOWN = 5
    NOT_ALLOWED = 6
    NOT_FOUND = 7
    CONFLICT = 8
    TIMED_OUT = 9
    UNFINISHED = 10
    INTERRUPTED = 130
    CLOSED_PIPE = 141


_BY_CODE = {
    "placement.not_enough_resources": Exit.NO_ROOM_NOW,
    "placement.failover_at_risk": Exit.NO_ROOM_NOW,
    "placement.no_available_vm_id": Exit.NO_ROOM_NOW,
    "placement.no_available_ip": Exit.NO_ROOM_NOW,
    "placement.exceeded_number_of_vms": Exit.NO_ROOM_NOW,
    "placement.quota_exceeded": Exit.NO_ROOM_NOW,
    "placement.reservation_not_started": Exit.NO_ROOM_NOW,
    "placement.cluster_stale": Exit.SERVICE_DOWN,
    "placement.not_allowed": Exit.NOT_ALLOWED,
}
_BY_STATUS = {
    400: Exit.BAD_INPUT,
    401: Exit.NOT_ALLOWED,
    403: Exit.NOT_ALLOWED,
    404: Exit.NOT_FOUND,
    409: Exit.CONFLICT,
    503: Exit.SERVICE_DOWN,
}


def exit_for(code: str | None, status: int = 500) -> Exit:
    """Return the exit status for a refusal, by its code or else its HTTP status."""
    return _BY_CODE.get(code or "") or _BY_STATUS.get(status, Exit.FAILED)


class Failure(Exception):
    def __init__(self, sentence: str, status: Exit = Exit.FAILED) -> None:
        super().__init__(sentence)
        self.status = status


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except (click.ClickException, click.exceptions.Exit):
        raise
    except Failure as failure:
        # Work that is still going on is no error, though scripts must not take it as done.
        lead = "" if failure.status is Exit.UNFINISHED else "Error: "
        _end(f"{lead}{failure}", failure.status)
    except Refusal as refusal:
        _end(f"Error: {refusal}", exit_for(refusal.code, refusal.status))
    except SetupError as error:
        _end(f"Error: {error}", Exit.FAILED)
    except (KeyboardInterrupt, click.Abort):
        _end("Interrupted.", Exit.INTERRUPTED)
    except BrokenPipeError:
        # Python flushes once more on its way out, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(Exit.CLOSED_PIPE)
    except Exception as error:
        if os.environ.get("PLACEMENT_DEBUG"):
            raise
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        _end(f"Error: {cause}. PLACEMENT_DEBUG=1 shows where it happened.", Exit.FAILED)


def _end(sentence: str, status: Exit) -> NoReturn:
    click.echo(printable(sentence), err=True)
    sys.exit(status)
