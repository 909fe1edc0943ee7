"""Installed away from the checkout, without extras, the demo runs and takes an allocation."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.demo import running_demo

CHECKOUT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "-q"]


def from_wheel(folder):
    subprocess.run([*UV, "build", "--wheel", "-o", folder, CHECKOUT], check=True)
    [wheel] = folder.glob("*.whl")
    return [wheel]


def from_git(_folder):
    return [f"git+{CHECKOUT.as_uri()}"]


def with_the_oldest_libraries(_folder):
    """Only of a project's own requirements, not of a wheel's, does uv take the oldest."""
    return ["--resolution=lowest-direct", "-r", CHECKOUT / "pyproject.toml", CHECKOUT]


@pytest.mark.parametrize("source", [from_wheel, from_git, with_the_oldest_libraries])
def test_the_installed_demo_takes_an_allocation(tmp_path, source):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = [*UV, "pip", "install", "-p", venv / "bin/python", *source(tmp_path)]
    subprocess.run(install, check=True, cwd=tmp_path)

    with running_demo(tmp_path, [venv / "bin/pve-placement"], cwd=tmp_path) as demo:
        node = demo.api.providers()["lab/pve3"]
        before = demo.api.usage(node)["VCPU"]
        assert demo.api.allocate({node: {"VCPU": 2}}).status == 204
        assert demo.api.usage(node)["VCPU"] == before + 2
        assert b"pve3" in demo.api.get("/ui/").content


def test_uv_tool_installs_the_command_from_a_clone(tmp_path):
    assert "uv tool install '.[postgres]'" in (CHECKOUT / "docs/deployment.md").read_text()
    folders = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    install = [*UV, "tool", "install", "-p", sys.executable, ".[postgres]"]
    subprocess.run(install, check=True, cwd=CHECKOUT, env=os.environ | folders)

    with running_demo(tmp_path, [tmp_path / "bin/pve-placement"], cwd=tmp_path) as demo:
        project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
        assert demo.api.get("/openapi.json").ok()["info"]["version"] == project["version"]
