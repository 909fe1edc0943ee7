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

    @staticmethod
    def encode(value: Any) -> str | None:
        return None if value is None else orjson.dumps(value).decode()

    @staticmethod
    def decode(text: str | None) -> Any:
        return None if text is None else orjson.loads(text)

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return self.encode(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return self.decode(value)
