"""A provider as a table row, and back."""

from sys import intern
from typing import Any

from placement.db.database import Record
from placement.scheduler.model import Backing, Inventory, Provider


def from_row(row: Record) -> Provider:
    # Names are interned because thousands of providers repeat the same few.
    return Provider(
        uuid=row.uuid,
        name=row.name,
        root_uuid=row.root_uuid,
        parent_uuid=row.parent_uuid,
        generation=row.generation,
        inventories={intern(name): Inventory(**fields) for name, fields in row.inventories.items()},
        used=row.used,
        traits=frozenset(map(intern, row.traits)),
        aggregates=frozenset(map(intern, row.aggregates)),
        owner=row.owner,
        labels=row.labels,
        backing=Backing(**row.backing) if row.backing else None,
        updated_at=row.updated_at,
        stamp=row.stamp,
    )


def usage_columns(provider: Provider) -> dict[str, Any]:
    """The columns that an allocation or a measurement changes."""
    return {
        "used": provider.used,
        "backing": provider.backing,
        "generation": provider.generation,
        "updated_at": provider.updated_at,
        "stamp": provider.stamp,
    }


def all_columns(provider: Provider) -> dict[str, Any]:
    return usage_columns(provider) | {
        "name": provider.name,
        "root_uuid": provider.root_uuid,
        "parent_uuid": provider.parent_uuid,
        "inventories": provider.inventories,
        "traits": sorted(provider.traits),
        "aggregates": sorted(provider.aggregates),
        "owner": provider.owner,
        "labels": provider.labels,
    }
