"""examples/ansible, run by the real `ansible-playbook`."""

import re

from example_tools import EXAMPLES, claimer_token, claims, run_program, tools, usages

from tests.support.demo import running_demo
from tests.support.server import clean_environment, wait_until


def changed_hosts(output):
    recap = re.findall(r"^(\S+) +: ok=\d+ +changed=(\d+)", output, re.MULTILINE)
    assert recap, output
    return {host for host, changes in recap if changes != "0"}


def test_twenty_guests_are_claimed_once(tmp_path):
    with running_demo(tmp_path) as demo:
        token = claimer_token(demo, tmp_path)
        api = demo.api.with_token(token)

        def play(*options, status=0):
            environment = clean_environment(
                tmp_path,
                PLACEMENT_URL=demo.url,
                PLACEMENT_TOKEN=token,
                ANSIBLE_HOME=str(tmp_path / "ansible"),
                LC_ALL="C.UTF-8",
            )
            program = tools() / "pypi/bin/ansible-playbook"
            command = [program, "-i", "inventory.yml", "--forks=20", *options, "claim.yml"]
            output = run_program(*command, status=status, cwd=EXAMPLES / "ansible", env=environment)
            assert token not in output
            return output

        before = usages(demo.api)
        assert changed_hosts(play("-vvvv", "--check", "--limit=db-*")) == {"db-1", "db-2"}
        assert (claims(api), usages(demo.api)) == ({}, before)

        output = play()
        made = claims(api)
        assert changed_hosts(output) == set(made)
        assert len({claim["placement"]["vmid"] for claim in made.values()}) == 20
        assert len({claim["placement"]["ip"] for claim in made.values()}) == 20
        assert made["db-1"]["placement"]["node"] != made["db-2"]["placement"]["node"]
        assert all(f"VMID {claim['placement']['vmid']}," in output for claim in made.values())

        assert changed_hosts(play()) == set()
        assert changed_hosts(play("--check", "--limit=app-01", "-e", "cores=4")) == {"app-01"}
        refusal = api.claim(
            "app-01", {"VCPU": 5000, "MEMORY_MB": 2048, "DISK_GB": 10}, ip_pool="prod"
        )
        assert refusal.detail in play("-vvvv", "--limit=app-01", "-e", "cores=5000", status=2)
        assert claims(api) == made

        lapsing = made["app-02"] | {"hold": "1s"}
        api.put("/claims/app-02", lapsing).ok()
        wait_until(lambda: not claims(api)["app-02"]["held"])
        assert changed_hosts(play("--limit=app-02", "-e", "cores=4")) == {"app-02"}
        retaken = claims(api)["app-02"]
        assert (retaken["held"], retaken["placement"]) == (True, made["app-02"]["placement"])
        assert int(retaken["resources"]["VCPU"]) == 4
