"""A digest of each setting that replicas must share, by which they notice that they differ."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from placement.config.section import Location
from placement.config.settings import Settings

_OF_ONE_MACHINE = {"bind", "workers", "log_level", "urls"}
"""Beside secrets and paths."""


def digests(settings: Settings) -> dict[str, str]:
    """By key, such as `quotas` or `cluster lab`."""
    shared = _plain(settings)
    shared |= {f"cluster {each['name']}": each for each in shared.pop("clusters")}
    return {
        key: hashlib.sha256(json.dumps(value, default=str, sort_keys=True).encode()).hexdigest()[
            :16
        ]
        for key, value in shared.items()
    }


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {
            each.name: _plain(getattr(value, each.name))
            for each in dataclasses.fields(value)
            if each.repr
            and each.name not in _OF_ONE_MACHINE
            and not isinstance(each.metadata.get("reader"), Location)
        }
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
