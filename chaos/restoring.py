"""The fault of a restore under running servers, from a backup that is out of date."""

from copy import deepcopy
from random import Random

from chaos import inspection
from chaos.farm import FARM
from chaos.rig import Rig
from chaos.waiting import Stuck, wait_for

WRITES_TO_LOSE = 50


def restore(rig: Rig, rng: Random) -> None:
    """The clients rest for both commands, so that we know exactly what must come back.

    Tenants and jobs go on throughout.
    """
    server, farm = rng.choice(rig.servers), rig.farm
    file = str(server.config_file.with_name("backup.json.gz"))

    def command(*arguments: str) -> None:
        done = server.command("db", *arguments)
        if done.returncode:
            raise Stuck(f"db {arguments[0]} failed: {done.stderr}")

    with rig.crowd.resting():
        inspection.read_back(rig)
        command("backup", file)
        subjects, holders = deepcopy([c.live for c in rig.crowd.clients]), rig.journal.holders()
    rig.wait_for_writes(WRITES_TO_LOSE)
    with rig.crowd.resting():
        inspection.read_back(rig)
        with farm.restoring():
            command("restore", "--replace", file)
        for client, live in zip(rig.crowd.clients, subjects, strict=True):
            client.live = live
        rig.journal.go_back_to(holders)
        inspection.read_back(rig)
    rig.wait_until_well()
    wait_for("a sync of the farm", lambda: rig.cluster_health(server, FARM).get("state") == "ok")

    def resumed() -> bool:
        answer = rig.journal.ask(server.api, "POST", "/jobs/resume")
        return answer is not None and answer.status < 300

    wait_for("jobs to be resumed", resumed)
