"""A dump as a file: one JSON document, which is written and read a batch at a time.

    {"kind": "pve-placement dump", "version": "0004", "tables": {"claims": [{...}, ...], ...}}

It is written gzipped, and read either way.
"""

import gzip
import shutil
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby, islice, takewhile
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import ijson
import orjson

from placement.db import schema
from placement.db.dumps import ROWS_AT_ONCE, Batch, Dump
from placement.errors import SetupError
from placement.files import private_file

KIND = "pve-placement dump"
_DAMAGE = (gzip.BadGzipFile, EOFError, zlib.error, ijson.JSONError, ValueError)


def save(dump: Dump, path: Path) -> Counter[str]:
    """Write the file, and return the number of rows in each table."""
    if path.is_file() and not _may_replace(path):
        raise SetupError(f"{path} exists, and is not a backup. Name another file.")
    counts = Counter[str]()
    with private_file(path) as raw, gzip.GzipFile("", "wb", compresslevel=6, fileobj=raw) as file:
        file.write(orjson.dumps({"kind": KIND, "version": dump.version})[:-1] + b',"tables":{')
        for number, (name, batches) in enumerate(groupby(dump.batches, key=itemgetter(0))):
            file.write((b"," if number else b"") + orjson.dumps(name) + b":[")
            for rows in filter(None, map(itemgetter(1), batches)):
                file.write((b"," if counts[name] else b"") + orjson.dumps(rows)[1:-1])
                counts[name] += len(rows)
            file.write(b"]")
        file.write(b"}}")
    return counts


def _may_replace(path: Path) -> bool:
    """Return whether a backup may overwrite this file.

    Only an earlier backup or an empty file, so that a slip cannot cost the config or ledger.
    """
    try:
        with path.open("rb") as file:
            return path.stat().st_size == 0 or _is_dump(file)
    except (OSError, *_DAMAGE):
        return False


@contextmanager
def read(path: Path) -> Iterator[Dump]:
    """Open a dump. It is parsed to its end first, so that damage is found before any locking."""
    with _copy_of(path) as file:
        with _explained_failures(path):
            if not _is_dump(file):
                raise ValueError
            [version] = map(str, ijson.items(_from_start(file), "version"))
        schema.check_known(version, str(path))
        yield Dump(version, _batches(file, path))


def _copy_of(path: Path) -> IO[bytes]:
    """Copy it to a temporary file, since it is read twice and may be a pipe."""
    with _explained_failures(path), path.open("rb") as original:
        try:
            with ExitStack() as on_failure:
                copy = on_failure.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(original, copy)
                copy.flush()
                on_failure.pop_all()
        except OSError as error:
            raise SetupError(f"Cannot copy {path} to $TMPDIR: {error.strerror}.") from None
    return copy


def _from_start(file: IO[bytes]) -> IO[bytes] | gzip.GzipFile:
    file.seek(0)
    is_gzipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    return gzip.GzipFile(fileobj=file, mode="rb") if is_gzipped else file


def _is_dump(file: IO[bytes]) -> bool:
    # In small reads, so that a backup that was cut off further on is still known as one.
    return next(ijson.items(_from_start(file), "kind", buf_size=16), None) == KIND


def _batches(file: IO[bytes], path: Path) -> Iterator[Batch]:
    with _explained_failures(path):
        events = ijson.parse(_from_start(file), use_float=True)
        for prefix, event, name in events:
            if prefix == "tables" and event == "map_key":
                yield name, []
                rows = _objects_of_next_array(events)
                while batch := list(islice(rows, ROWS_AT_ONCE)):
                    yield name, batch


def _objects_of_next_array(events: Iterator[tuple[str, str, Any]]) -> Iterator[dict[str, Any]]:
    prefix, event, _ = next(events)
    if event != "start_array":
        raise ValueError
    for item in ijson.items(takewhile(lambda each: each[0] != prefix, events), f"{prefix}.item"):
        if not isinstance(item, dict):
            raise ValueError
        yield item


@contextmanager
def _explained_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise SetupError(f"{path} is damaged, or was not made by `db backup`.") from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
