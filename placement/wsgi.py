"""`application`, for any WSGI server. PLACEMENT_CONFIG names the config file.

Importing this starts the background threads, so each worker must import it itself: no preloading.
"""

import atexit
import os
from pathlib import Path

from placement.api.app import create_app
from placement.config.load import Config
from placement.leader import Leader
from placement.logs import set_up_logging
from placement.service import Service

__all__ = ["application"]

_path = os.environ.get("PLACEMENT_CONFIG")
_config = Config(
    Path(_path) if _path else None, database=os.environ.get("PLACEMENT_DATABASE") or None
)
set_up_logging(_config.settings.log_level)
_service = Service.for_serving(_config)
_leader = Leader(_service.ledger, _service.tasks(), _service.chores())
_leader.start()
atexit.register(_leader.stop)

application = create_app(_service)
