"""For running gunicorn yourself, in place of `pve-placement serve`:

    PLACEMENT_CONFIG=/etc/pve-placement/placement.toml gunicorn -c gunicorn.conf.py

It takes the settings that `serve` uses, with bind, workers and TLS from the config file.
It imports internals for that, so take it anew with each release, and give settings of your own on
gunicorn's command line.
"""

import os
from pathlib import Path

from placement.api.server import gunicorn_settings
from placement.config.load import Config

_file = os.environ.get("PLACEMENT_CONFIG")
globals().update(gunicorn_settings(Config(Path(_file) if _file else None).settings))

wsgi_app = "placement.wsgi:application"
preload_app = False  # Loading starts the background threads, which a fork would lose.
