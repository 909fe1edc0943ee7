"""Names that are found only by reading the source."""

import re
from pathlib import Path

import placement
from placement.cli.local import USUAL_CONFIG


def _matches(pattern):
    paths = Path(placement.__file__).parent.rglob("*.py")
    return {name for path in paths for name in re.findall(pattern, path.read_text())}


def error_codes():
    return _matches(r'(?:code|[A-Z_]+) ?= ?"(placement\.[a-z_.]+)"') - {USUAL_CONFIG}


def variables():
    return _matches(r'"(PLACEMENT_[A-Z_]+)"')


def bracketed_plurals():
    """Counts that are worded as in "1 guest(s)"."""
    return _matches(r"\}(?: \w+){0,2}\(s\)")
