"""People call a pool of nodes by its name, and the service by its trait."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from placement.scheduler import wording
from placement.scheduler.names import POOL_PREFIX, custom_name

if TYPE_CHECKING:
    from placement.client import Client


def pool_terms(pools: Iterable[str]) -> list[str]:
    """Return what to require for a node in any of these pools."""
    traits = [custom_name("POOL", name) for name in pools]
    return [f"in:{','.join(traits)}"] if len(traits) > 1 else traits


def with_pool_names(client: "Client", sentence: str) -> str:
    from placement.client import PlacementError

    if POOL_PREFIX not in sentence and " in pool " not in sentence:
        return sentence
    names = {}
    with suppress(PlacementError):  # Better wording is not worth losing the answer for.
        names = {custom_name("POOL", pool.name): pool.name for pool in client.nodes().pools}
    sentence = wording.respell_pools(sentence, names.values())
    sentence = sentence.replace(f"trait {POOL_PREFIX}", f"pool {POOL_PREFIX}")
    return re.sub(rf"{POOL_PREFIX}(\w+)", lambda m: names.get(m[0], m[1].lower()), sentence)
