"""The metadata and column types that all tables share."""

from typing import Any

import orjson
from sqlalchemy import Dialect, Double, MetaData, Text, TypeDecorator

metadata = MetaData()

Moment = Double
"""Seconds since the epoch."""


class Document(TypeDecorator[Any]):
    """JSON kept as text: no query looks inside, and it reads the same in every database."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else orjson.dumps(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else orjson.loads(value)
