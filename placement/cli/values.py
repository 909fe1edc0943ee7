"""The values of options, read as people type them."""

import re
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import click

from placement.cli.exits import Exit, Failure
from placement.text import NotText, decode
from placement.units import GIB, UNIT_BY_SUFFIX, parse_duration, parse_memory, parse_size

Command = TypeVar("Command", bound=Callable[..., Any])


class Value(click.ParamType[Any]):
    """Whatever `parse` makes of the text. It raises `ValueError` with the reason."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


def options(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Combine several options as one decorator, shown in this order."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def read_text(path: str, what: str) -> str:
    """Read a file's text without its last line break.

    `-` is stdin, or a hidden prompt at a terminal.
    """
    if path == "-" and sys.stdin.isatty():
        return str(click.prompt(what.capitalize(), hide_input=True, err=True))
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).expanduser().read_bytes()
        text = decode(data)
    except (OSError, NotText) as error:
        cause = error.strerror if isinstance(error, OSError) else f"it is {error}"
        raise Failure(f"Cannot read the {what} in {path}: {cause}.", Exit.BAD_INPUT) from None
    if not (text := re.sub(r"\r\n?", "\n", text).rstrip("\n")):
        raise Failure(f"There is no {what} in {'stdin' if path == '-' else path}.", Exit.BAD_INPUT)
    return text


def _pair(text: str) -> tuple[str, str]:
    key, has_value, value = text.partition("=")
    if not (has_value and key.strip()):
        raise ValueError("Write a name, = and a value")
    return key.strip(), value


def _amount(text: str) -> tuple[str, int]:
    key, value = _pair(text)
    name = key.upper()
    if unit := UNIT_BY_SUFFIX.get(name[-3:]):
        return name, parse_size(value, unit)
    if not value.strip().isdecimal():
        raise ValueError(f"{value[:40]!r} is not a whole number")
    return name, int(value)


def _disk(text: str) -> dict[str, Any]:
    storage, _, size = text.rpartition(":")
    return {"size": parse_size(size, GIB)} | ({"storage": storage} if storage else {})


def _duration(text: str) -> str:
    parse_duration(text, needs_unit=True)
    return text.strip()


def _wait_duration(text: str) -> str | bool:
    return text.strip().lower() == "forever" or _duration(text)


def _time(text: str) -> datetime | str:
    if text.strip().lower() == "now":
        return "now"
    try:
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:40]!r} is not now, or a time such as 2030-01-31 09:00") from None


TIME = Value("time", _time)
MEMORY = Value("size", parse_memory)
DISK_SIZE = Value("size", lambda text: parse_size(text, GIB))
DISK = Value("[storage:]size", _disk)
AMOUNT = Value("class=n", _amount)
PAIR = Value("key=value", _pair)
SECONDS = Value("duration", parse_duration)
DURATION = Value("duration", _duration)
"""Stays as it was typed, since claims echo their request."""
WAIT_DURATION = Value("[duration]", _wait_duration)
