"""The API's endpoints. Handlers run under the cluster's lock and return data of their own."""

from . import datacenter, guests, ha, nodes, resources, storage, tasks

__all__ = ["datacenter", "guests", "ha", "nodes", "resources", "storage", "tasks"]
