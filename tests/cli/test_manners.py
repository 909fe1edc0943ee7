"""What all commands share: formats, tokens, and how they end."""

import os
import signal
import subprocess
import sys

from placement.cli import history, remote, roll
from placement.cli.exits import Exit
from placement.client import Client
from placement.operations.roll_record import Stage
from placement.operations.tasks import KINDS
from tests.support.postgres import free_port
from tests.support.server import COMMAND

AWKWARD = ["it's", '$(touch x) `touch x` "$HOME" \\', "a; touch x #", "[red]*:smile: ü!"]


def test_a_shell_reads_awkward_names_back_exactly_and_runs_nothing(cli, tmp_path):
    for name in AWKWARD:
        variables = cli("claim --cpus 1 --format env", name).out
        script = 'eval "$1"; printf "%s|%s|%s" "$CLAIM_NAME" "$CLAIM_HELD" "$CLAIM_IP"'
        shell = subprocess.run(
            ["sh", "-euc", script, "sh", variables], cwd=tmp_path, capture_output=True, text=True
        )
        assert shell.stdout == f"{name}|true|"
        assert name in cli("claims").out
    assert not (tmp_path / "x").exists()
    assert "CLAIMS_COUNT=4\n" in cli("claims --format env").out


def test_no_format_passes_a_terminal_escape_on_and_tables_fit(cli, monkeypatch):
    cli.json("cordon pve1 --reason", "\x1b[2J\x9b2J\nforged " + "long " * 40)
    for form in ("table", "json", "env"):
        printed = cli("events --format", form).out
        assert "forged" in printed
        assert not any(mark in printed for mark in ("\x1b", "\x9b", "\nforged"))
    assert len(cli("events --limit 1").out.splitlines()) == 2
    monkeypatch.setenv("COLUMNS", "80")
    folded = cli("events --limit 1").out
    assert max(map(len, folded.splitlines())) <= 80
    assert folded.count("long") == 40


def test_progress_has_words_for_every_step_and_stage():
    steps = {each.name for kind in KINDS for step in kind.steps for each in (step, *step.undo)}
    assert (steps, set(Stage)) == (history.STEPS.keys(), roll.STAGES.keys())


def test_the_token_comes_from_the_nearest_source(cli, lab, tmp_path, monkeypatch):
    def project(*more):
        return cli.json("claim a --cpus 1 --dry-run", *more)["status"]["project"]

    tokens = {name: lab.site.as_role("claimer", name).token for name in "abcd"}
    monkeypatch.delenv("PLACEMENT_TOKEN")
    assert "Set PLACEMENT_TOKEN" in cli("claims").err
    first = tmp_path / "state/pve-placement/admin.token"
    first.parent.mkdir(parents=True)
    first.write_text(tokens["a"] + "\n")
    assert project() == "a"
    assert cli("claims --token-file", "").status == Exit.BAD_INPUT
    with monkeypatch.context() as patch:
        patch.setattr(remote, "is_loopback", lambda host: False)
        assert cli("claims").status == Exit.NOT_ALLOWED
    monkeypatch.setenv("PLACEMENT_ADMIN_TOKEN", tokens["b"])
    assert project() == "b"
    monkeypatch.setenv("PLACEMENT_TOKEN", tokens["c"])
    assert project() == "c"
    (tmp_path / "token").write_text(f"\ufeff{tokens['d']}\r\n")
    assert project("--token-file", tmp_path / "token") == "d"
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert project() == "c"


def test_token_checks_names_and_has_the_formats(cli, lab, monkeypatch):
    config = ("--config", lab.site.config_file)
    for bad in (["a b"], ["\x1b[2J"], [""], ["ci", "--project", "*"]):
        assert cli("tokens create", *bad, *config).status == Exit.BAD_INPUT
    name, _, secret = cli("tokens create ci --format env", *config).out.strip().partition("=")
    assert name == "PLACEMENT_TOKEN"
    monkeypatch.setenv(name, secret)
    assert cli.json("claim a --cpus 1")["status"]["project"] == "ci"
    assert [(t["name"], t["revoked_at"]) for t in cli.json("tokens", *config)] == [("ci", None)]


def test_a_dead_service_and_a_bug_each_get_one_sentence(cli, monkeypatch):
    down = cli(f"nodes --url http://127.0.0.1:{free_port()}")
    assert (down.status, down.err.count("\n")) == (Exit.SERVICE_DOWN, 1)
    monkeypatch.setattr(Client, "claims", lambda *_, **__: 1 / 0)
    broken = cli("claims")
    assert (broken.status, broken.err.count("\n")) == (Exit.FAILED, 1)
    assert "ZeroDivisionError" in broken.err


def test_ctrl_c_and_a_closed_pipe_end_quietly(cli):
    cli.json("claim full --memory 64G --node pve1")
    line = ["claim", "next", "--memory", "1G", "--node", "pve1", "--wait"]
    with subprocess.Popen(
        [*COMMAND, *line],
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background would pass an ignored SIGINT on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as waiting:
        assert "next is queued" in waiting.stderr.readline()
        waiting.send_signal(signal.SIGINT)
        assert (waiting.stderr.read(), waiting.wait()) == ("Interrupted.\n", Exit.INTERRUPTED)

    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run([*COMMAND, "claims"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (Exit.CLOSED_PIPE, b"")


def test_help_imports_nothing_heavy():
    script = """
import sys
from placement.cli.main import command

def ask(each, path):
    command([*path, "--help"], standalone_mode=False)
    for name, inner in getattr(each, "commands", {}).items():
        ask(inner, [*path, name])

ask(command, [])
sys.exit(" ".join({"flask", "sqlalchemy", "numpy", "requests", "rich"} & set(sys.modules)) or 0)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "--memory SIZE" in ended.stdout
