"""Every table, as the code uses it. A test holds these and the migrations together."""

from placement.db.tables import claims, ledger, lifecycle, reservations, service
from placement.db.tables.base import metadata

__all__ = ["claims", "ledger", "lifecycle", "metadata", "reservations", "service"]
