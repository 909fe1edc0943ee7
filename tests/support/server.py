"""The real command, serving under gunicorn."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from tests.support.api import ADMIN_TOKEN, Api, over_http
from tests.support.postgres import free_port
from tests.support.site import write_config

COMMAND = [sys.executable, "-m", "placement"]


def wait_until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting after {seconds} s."
        time.sleep(0.05)
    return value


def clean_environment(folder, **more):
    """Ours, without what would steer the command, and with its state kept in `folder`."""
    kept = {
        k: v for k, v in os.environ.items() if not k.startswith(("PLACEMENT_", "STATE_DIRECTORY"))
    }
    return kept | {"XDG_STATE_HOME": str(folder)} | more


class Server:
    def __init__(self, folder, database_url, settings=None, *, workers=2, admin_token=ADMIN_TOKEN):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = Api(over_http(self.url), admin_token)
        self.config_file, self.log_file = folder / f"{self.port}.toml", folder / f"{self.port}.log"
        self.settings = {"database": database_url, "workers": workers, **(settings or {})}
        write_config(self.config_file, self.settings)
        self.environment = clean_environment(folder, PLACEMENT_ADMIN_TOKEN=admin_token or "")
        self.process = None

    def __enter__(self):
        self.launch()
        try:
            return self.wait_ready()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return self.log_file.read_text()

    def launch(self):
        arguments = ["serve", "--config", self.config_file, "--bind", f"127.0.0.1:{self.port}"]
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *arguments],
                env=self.environment,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def wait_ready(self):
        def answers():
            assert self.process.poll() is None, self.log
            with suppress(OSError):
                return self.api.get("/").status == 200

        wait_until(answers)
        return self

    def stop(self):
        """As a power cut would, which is also the quickest way."""
        if self.process and self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def command(self, *arguments):
        """Run another command on the same config and database."""
        environment = self.environment | {"PLACEMENT_CONFIG": str(self.config_file)}
        return subprocess.run(
            [*COMMAND, *arguments], env=environment, capture_output=True, text=True
        )
