"""`pve-placement demo`, running."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from tests.support.api import Api, over_http
from tests.support.postgres import free_port
from tests.support.server import COMMAND, clean_environment, wait_until


@contextmanager
def running_demo(folder, command=COMMAND, cwd=None, options=()):
    """Gives its `url`, `token`, `api`, and the `welcome` that it printed."""
    bind, output, temporary = f"127.0.0.1:{free_port()}", folder / "demo.log", folder / "demo-tmp"
    temporary.mkdir()
    with output.open("w") as log:
        process = subprocess.Popen(
            [*command, "demo", "--bind", bind, *options],
            env=clean_environment(folder, TMPDIR=str(temporary)),
            cwd=cwd,
            stdout=log,
            stderr=log,
            process_group=0,
        )

    def welcomed():
        assert process.poll() is None, output.read_text()
        return "/ui/" in output.read_text()

    try:
        wait_until(welcomed)
        url, token = f"http://{bind}", "demo"
        yield SimpleNamespace(
            url=url,
            token=token,
            api=Api(over_http(url), token),
            welcome=output.read_text(),
            process=process,
            output=output,
            temporary=temporary,
        )
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
