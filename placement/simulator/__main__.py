"""Serves the sample cluster, prints how to reach it, and ends when standard input does."""

import json
import signal
import sys

from .sample import add_trouble, sample_cluster
from .server import Simulator

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's, whose exit ends our input.
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
cluster = sample_cluster()
if "--busy" in sys.argv:
    add_trouble(cluster)
with Simulator(cluster, record=False) as simulator:
    access = {"urls": simulator.urls, "token": simulator.token, "ca_file": simulator.ca_file}
    print(json.dumps(access), flush=True)
    sys.stdin.read()
