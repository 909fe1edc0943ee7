"""Runs the commands that a page of the docs shows, as its reader would."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.server import clean_environment, wait_until

ROOT = Path(__file__).parents[2]


def commands_in(page):
    """Those of the page's `sh` blocks, in order. `page` is relative to the checkout."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return [command for block in blocks for command in commands_of(block)]


def commands_of(block):
    lines = re.split(r"(?<!\\)\n", block)
    return [line for line in lines if line.strip() and not line.startswith("#")]


class Terminal:
    """A shell in `folder`, with the command installed. Variables last from one line to the next."""

    def __init__(self, folder, **variables):
        self.folder, self._started = folder, []
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = clean_environment(folder, PATH=path, **variables)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def run(self, command, typed=""):
        """It must succeed. Gives its stdout."""
        ended = subprocess.run(
            ["bash", "-ac", f"set -o pipefail\n{command} || exit\nenv -0 > .variables"],
            cwd=self.folder,
            env=self.environment,
            input=typed,
            capture_output=True,
            text=True,
        )
        assert ended.returncode == 0, f"{command}\n{ended.stdout}{ended.stderr}"
        variables = (self.folder / ".variables").read_text().split("\0")[:-1]
        self.environment = dict(each.split("=", 1) for each in variables)
        return ended.stdout

    def start(self, command, until):
        """Leave it running, once it has printed `until`. Gives what it has printed."""
        log = self.folder / f"started-{len(self._started)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                ["bash", "-c", command],
                cwd=self.folder,
                env=self.environment,
                stdout=file,
                stderr=file,
                process_group=0,
            )
        self._started.append(process)
        wait_until(lambda: until in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return log.read_text()
