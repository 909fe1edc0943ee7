"""The files in etc/."""

import configparser
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import requests
import trustme
import yaml

from tests.support.api import ADMIN_TOKEN
from tests.support.metrics import Scrape
from tests.support.postgres import free_port
from tests.support.server import clean_environment, wait_until
from tests.support.site import write_config

ROOT = Path(__file__).resolve().parents[1]
ETC = ROOT / "etc"


def test_alerts_and_docs_name_only_what_is_served(make_lab):
    lab = make_lab(1, pools={"gold": ["pve1"]}, top={"quotas": {"ci": {"claims": 1}}})
    lab.sync()
    lab.api.claim("web", {"VCPU": 1}).ok()
    samples = Scrape(lab.api).samples
    [group] = yaml.safe_load((ETC / "alerts.yml").read_text())["groups"]
    assert len(group["rules"]) > 10
    for rule in group["rules"]:
        selectors = re.findall(r"(pve_placement_\w+)(?:\{(.*?)\})?", rule["expr"])
        assert selectors or "up{" in rule["expr"], rule["alert"]
        for name, matchers in selectors:
            served = [sample.labels for sample in samples if sample.name == name]
            assert served, name
            for label, values in re.findall(r'(\w+)=~?"(.*?)"', matchers):
                seen = {labels[label] for labels in served}
                assert label == "status" or set(values.split("|")) <= seen, (name, label)
            shown = set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
            assert shown <= {*served[0], "instance"}, rule["alert"]

    page = (ROOT / "docs" / "monitoring.md").read_text()
    table = page.partition("## Metrics")[2].partition("## Alerts")[0]
    first_cells = "".join(line.split("|")[1] for line in table.splitlines() if line[:1] == "|")
    names = {sample.name.removeprefix("pve_placement_") for sample in samples}
    families = {re.sub("_(bucket|count|sum)$", "", n) for n in names if not n.endswith("_created")}
    assert set(re.findall(r"`(\w+)`", first_cells)) == families
    assert [rule["alert"] for rule in group["rules"] if rule["alert"] not in page] == []


def test_the_unit_starts_a_command_that_exists(run):
    unit = configparser.ConfigParser()
    unit.read(ETC / "pve-placement.service")
    program, *arguments = shlex.split(unit["Service"]["ExecStart"])
    assert Path(program).name == "pve-placement"
    variable = unit["Service"]["Environment"].partition("=")[0]
    assert variable in run(*arguments, "--help").out


def test_plain_gunicorn_serves_over_tls_with_shared_metrics(tmp_path, database_url):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "server.pem")
    issued.private_key_pem.write_to_path(tmp_path / "server.key")
    config, log = tmp_path / "placement.toml", tmp_path / "log"
    tls = {"tls_cert_file": "server.pem", "tls_key_file": "server.key"}
    write_config(config, {"database": database_url, "bind": f"127.0.0.1:{port}", **tls})
    environment = clean_environment(
        tmp_path,
        PLACEMENT_CONFIG=str(config),
        PLACEMENT_ADMIN_TOKEN=ADMIN_TOKEN,
        TMPDIR=str(tmp_path),
    )

    def call(method, path, **options):
        options |= {"verify": tmp_path / "ca.pem", "headers": {"X-Auth-Token": ADMIN_TOKEN}}
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, f"https://127.0.0.1:{port}{path}", timeout=60, **options)

    def answers():
        assert process.poll() is None, log.read_text()
        with suppress(requests.ConnectionError):
            return call("GET", "/healthz").ok

    command = [sys.executable, "-m", "gunicorn", "-c", ETC / "gunicorn.conf.py"]
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        wait_until(answers)
        refused = call("PUT", "/claims/web", json={"resources": {"VCPU": 1}})
        assert refused.status_code == 409
        # A request is counted, and then logged, after its reply.
        line = f"{refused.headers['X-OpenStack-Request-Id']}] PUT /claims/web"
        wait_until(lambda: line in log.read_text())
        assert 'outcome="not_enough_resources"} 1.0' in call("GET", "/metrics").text
        assert list(tmp_path.glob("pve-placement-metrics-*/*.db"))
        signed_in = call("POST", "/ui/sign-in", data={"token": ADMIN_TOKEN}, allow_redirects=False)
        assert "; Secure" in signed_in.headers["Set-Cookie"]
    finally:
        process.terminate()
        process.wait(60)
