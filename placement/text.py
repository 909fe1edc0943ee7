"""Turns the bytes of a file or a request's body into text."""

import json


class NotText(ValueError):
    """Reads as "not UTF-8 text, at line 3". It never quotes the bytes, which may be a secret."""


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, and drop a BOM."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        raise NotText(f"not {error.encoding.upper()} text, at line {line}") from None
