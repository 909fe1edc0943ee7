"""A whole patch night on the demo, in real time."""

import subprocess

from tests.support.demo import running_demo
from tests.support.server import COMMAND


def test_a_roll_of_the_demo_shows_its_progress_and_ends_as_it_began(tmp_path):
    def layout():
        return {
            g["vmid"]: (g["node"], g["running"]) for g in demo.api.get("/guests").ok()["guests"]
        }

    with running_demo(tmp_path) as demo:
        before = layout()
        access = {"PLACEMENT_URL": demo.url, "PLACEMENT_TOKEN": demo.token}
        rolled = subprocess.run(
            [*COMMAND, "roll", "--migrate", "--reboot"], env=access, capture_output=True, text=True
        )
        assert rolled.returncode == 0, rolled.stderr
        assert "pve1, 1 of 6: Guests are leaving pve1." in rolled.stderr
        assert len(demo.api.get("/events?action=rebooted").ok()["events"]) == 6
        assert layout() == before
