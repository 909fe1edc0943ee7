import json
import os
import signal
import subprocess
from pathlib import Path

from tests.support.demo import running_demo
from tests.support.server import wait_until


def test_the_commands_that_the_demo_prints_work_and_it_leaves_nothing_behind(tmp_path):
    (tmp_path / "placement.toml").write_text("workers = 1")
    with running_demo(tmp_path, cwd=tmp_path) as demo:
        assert "Warning" not in demo.output.read_text()
        commands = [line for line in demo.welcome.splitlines() if line.strip().startswith("curl")]
        found, claim = (
            json.loads(subprocess.check_output(command, shell=True, stderr=subprocess.DEVNULL))
            for command in commands
        )
        best = found["allocation_requests"][0]["allocations"]
        assert claim["placement"]["node"] == "pve3"
        assert demo.api.held_by(claim["placement"]["consumer_uuid"]) == {
            uuid: each["resources"] for uuid, each in best.items()
        }
        assert (claim["placement"]["vmid"], claim["placement"]["ip_cidr"]) == (
            10000,
            "192.0.2.10/24",
        )

        *_, exports, command = (line for line in demo.welcome.splitlines() if line.startswith("  "))
        assert b"pve3" in subprocess.check_output(f"{exports}; {command}", shell=True, env={})

        assert list(Path(demo.temporary).iterdir())
        os.killpg(demo.process.pid, signal.SIGINT)
        assert demo.process.wait() == 0
        wait_until(lambda: not list(Path(demo.temporary).iterdir()))
        assert "Traceback" not in demo.output.read_text()


def test_the_busy_demo_has_something_of_each_kind_to_show(tmp_path):
    with running_demo(tmp_path, options=["--busy"]) as demo:
        front = demo.api.get("/ui/").content.decode()
        for kind in ("Failover", "Violation", "Overfull", "Storage", "Drain"):
            assert f'<span class="tag bad">{kind}</span>' in front
        assert "1 queued" in front
        assert demo.api.get("/quotas").ok()["quotas"]["data"]["claims"]["used"] == 4
        assert demo.api.get("/reservations/workshop?project=dev").ok()["drawn"]["claims"] == 1
