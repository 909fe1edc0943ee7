"""examples/ci, with the real command against the demo."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from example_tools import CHECKOUT, EXAMPLES, claimer_token, claims, run_program, tools, usages

from placement.simulator.sample import OSTEMPLATE
from tests.support.demo import running_demo
from tests.support.server import clean_environment, wait_until

SCRIPT = EXAMPLES / "ci/in-container"
COMMAND = [SCRIPT, "--template", OSTEMPLATE, "--ip-pool", "prod"]


class Runner:
    def __init__(self, demo, folder):
        token = claimer_token(demo, folder)
        self.admin, self.api = demo.api, demo.api.with_token(token)
        self.environment = clean_environment(
            folder,
            PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            PLACEMENT_URL=demo.url,
            PLACEMENT_TOKEN=token,
        )
        self.at_first = self.cluster()

    def cluster(self):
        guests = self.admin.get("/guests").ok()["guests"]
        return {guest["vmid"] for guest in guests}, usages(self.admin)

    def run(self, *arguments, status=0):
        return run_program(*COMMAND, *arguments, status=status, env=self.environment)

    @contextmanager
    def started(self, *arguments):
        # Under nohup, SIGHUP is inherited as ignored, and a shell cannot trap it then.
        command = ["env", "--default-signal=HUP", *COMMAND, *arguments]
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE) as script:
            try:
                yield script
            finally:
                script.kill()

    @contextmanager
    def in_a_long_job(self):
        """Gives the script, and a process that its job has started."""
        with self.started("--", "sh", "-c", "sleep 600 & echo $!; wait") as script:
            sleeper = psutil.Process(int(script.stdout.readline()))
            try:
                yield script, sleeper
            finally:
                with suppress(psutil.NoSuchProcess):
                    sleeper.kill()

    def assert_nothing_is_left(self):
        assert claims(self.api) == {}
        assert self.cluster() == self.at_first


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ci")
    with running_demo(folder) as demo:
        yield Runner(demo, folder)


@pytest.mark.parametrize("status", [0, 42])
def test_the_job_runs_once_its_container_does_and_its_status_is_kept(runner, status):
    job = f'echo "job: $CLAIM_STATE $CLAIM_IP, $1"; exit {status}'
    output = runner.run("--", "sh", "-c", job, "sh", "two  words", status=status)
    assert re.search(r"^job: bound 192\.0\.2\.\d+, two  words$", output, re.MULTILINE), output
    runner.assert_nothing_is_left()


def test_no_job_runs_without_a_container(runner):
    assert "job ran" not in runner.run("--memory", "9T", "--", "echo", "job ran", status=4)
    assert "Usage" in runner.run("--", status=2)
    runner.assert_nothing_is_left()


def test_a_signal_stops_the_job_and_destroys_its_container(runner):
    with runner.in_a_long_job() as (script, sleeper):
        [claim] = claims(runner.api).values()
        assert claim["max_age"]
        assert claim["placement"]["vmid"] not in runner.at_first[0]
        wait_until(lambda: claim["placement"]["vmid"] in runner.cluster()[0])
        script.terminate()
        assert script.wait(120) == 128 + signal.SIGTERM
        wait_until(lambda: has_ended(sleeper))
    runner.assert_nothing_is_left()


def test_a_signal_takes_a_waiting_job_out_of_the_queue(runner):
    runner.api.claim("hog", {"MEMORY_MB": "60G"}, nodes=["pve5"]).ok()
    with runner.started("--node", "pve5", "--memory", "60G", "--", "true") as script:
        wait_until(lambda: runner.api.get("/claims?state=queued").ok()["claims"])
        script.send_signal(signal.SIGHUP)
        assert script.wait(120) == 128 + signal.SIGHUP
    runner.api.delete("/claims/hog").ok()
    runner.assert_nothing_is_left()


def test_the_container_of_a_killed_script_expires(runner):
    with runner.started("--max-age", "4s", "--", "sleep", "20") as script:
        wait_until(lambda: claims(runner.api))
        script.kill()
        assert script.wait() == -signal.SIGKILL
    wait_until(lambda: not claims(runner.api))
    runner.assert_nothing_is_left()


def test_the_scripts_pass_shellcheck():
    run_program(tools() / "conda/bin/shellcheck", SCRIPT, CHECKOUT / ".ci/install-tools")
