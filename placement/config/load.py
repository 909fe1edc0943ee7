"""Reads the config file, and notices when it changes."""

import logging
import os
import threading
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marshmallow import ValidationError

from placement.config.cluster import ClusterSettings
from placement.config.section import config_folder, schema_of
from placement.config.settings import Settings
from placement.errors import SetupError
from placement.forms import UNKNOWN_KEY, problems
from placement.text import NotText, decode

log = logging.getLogger(__name__)


def parse_settings(values: Mapping[str, Any], source: str = "The settings") -> Settings:
    try:
        settings: Settings = schema_of(Settings)().load(values)
    except ValidationError as error:
        found = _repeated_cluster(values) or map(_placing_advised, problems(error.messages))
        raise SetupError(f"{source}: {' '.join(found)}") from None
    return settings


def _placing_advised(problem: str) -> str:
    """Add advice on where a misplaced setting belongs.

    In TOML, a line that is added at the end of the file belongs to its last table.
    """
    path, unknown, _ = problem.partition(f": {UNKNOWN_KEY}")
    table, _, key = path.rpartition(".")
    if unknown and table and key.lower() in schema_of(Settings)().load_fields:
        return f"{path}{unknown} Put {key} at the top of the file, above the first table."
    is_elsewhere = not table.lower().startswith("cluster[")
    if unknown and is_elsewhere and key.lower() in schema_of(ClusterSettings)().load_fields:
        return f"{path}{unknown} Put {key} directly under [[cluster]], above the next table."
    return problem


def _repeated_cluster(values: Mapping[str, Any]) -> list[str]:
    """Recognize a `[[cluster]]` that was pasted beside the one that it was meant to add to."""
    tables = values.get("cluster")
    listed = tables if isinstance(tables, list) else []
    names = [each.get("name") for each in listed if isinstance(each, Mapping)]
    counts = Counter(name for name in names if isinstance(name, str))
    return [
        f"[[cluster]] {name[:80]} is there more than once. Put all its keys in one table."
        for name, count in counts.items()
        if count > 1
    ]


class Config:
    """The settings in force: a file's, under those given on the command line."""

    def __init__(self, path: Path | None = None, **overrides: Any) -> None:
        self.path = path.resolve() if path else None
        self._name = str(self.path or "")  # Each request looks, and `Path.stat` is slower.
        self._overrides = {key: value for key, value in overrides.items() if value is not None}
        self._rereading = threading.Lock()
        self._version = self._file_version()
        self._settings = self._read(may_be_empty=True)

    @property
    def settings(self) -> Settings:
        """Return the current settings.

        Follows edits of the file. A bad edit is logged, and the last good settings stay.
        """
        if self._file_version() != self._version:
            with self._rereading:
                self._reread()
        return self._settings

    def _reread(self) -> None:
        version = self._file_version()
        if version == self._version:
            return
        try:
            self._settings = self._read(may_be_empty=False)
            log.info("Read %s again.", self.path)
        except SetupError as error:
            log.error("Keeping the last good settings. %s", error)
        self._version = version  # Last, so that other threads wait for the new settings.

    def _file_version(self) -> object:
        try:
            status = os.stat(self._name) if self._name else None
        except OSError:
            return None
        return status and (status.st_ino, status.st_mtime_ns, status.st_size)

    def _read(self, *, may_be_empty: bool) -> Settings:
        if self.path is None:
            return parse_settings(self._overrides)
        values = _read_toml(self.path)
        if not (values or may_be_empty):
            # An editor empties it before it writes, and quotas must not lift meanwhile.
            raise SetupError(f"{self.path} is empty.")
        kept = {key: value for key, value in values.items() if key.lower() not in self._overrides}
        reset = config_folder.set(self.path.parent)
        try:
            return parse_settings(kept | self._overrides, str(self.path))
        finally:
            config_folder.reset(reset)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(decode(path.read_bytes()))
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except NotText as error:
        raise SetupError(f"{path} is {error}. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid TOML: {error}.") from None
