"""The API's endpoints. Handlers run under the cluster's lock and return data of their own."""

from . import (  # noqa: F401  (importing a module puts its routes in the table)
    access,
    addresses,
    ceph,
    clone,
    create,
    datacenter,
    destroy,
    edit,
    guests,
    ha,
    migrate,
    nodes,
    replication,
    resources,
    status,
    storage,
    tasks,
)
