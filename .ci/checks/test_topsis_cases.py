"""Our TOPSIS against the picks in Proxmox's own scheduler tests."""

import json

import numpy as np
import pytest
from needs import reference

from placement.scheduler.search import SCORE_DIGITS
from placement.scheduler.topsis import topsis_scores

CASES = json.loads(reference("proxmox/topsis-cases.json").read_text())


@pytest.mark.parametrize("case", CASES["cases"], ids=lambda case: case["name"])
def test_every_pick_is_proxmoxs(case):
    nodes = sorted(case["nodes"], key=lambda node: node["name"])
    names = [node["name"] for node in nodes]
    columns = {
        "cpus_used": "cpu",
        "cpus_total": "maxcpu",
        "memory_used": "mem",
        "memory_total": "maxmem",
    }
    state = {
        name: np.array([node.get(key, 0) for node in nodes], float) for name, key in columns.items()
    }

    def add(guest, node):
        row = names.index(node)
        state["cpus_used"][row] += guest["maxcpu"] or state["cpus_total"][row]
        state["memory_used"][row] += guest["maxmem"]

    for guest in case["guests"]:
        add(guest, guest["node"])
    assert case["place"]
    for guest in case["place"]:
        scores = topsis_scores(**state, cpus=guest["maxcpu"], memory=guest["maxmem"]).scores
        scores = scores.round(SCORE_DIGITS)
        ranking = [names[row] for row in (-scores).argsort(kind="stable")]
        assert ranking[0] == guest["expected"]
        assert ranking == guest.get("ranking", ranking)
        assert ((scores == scores.max()).sum() > 1) == guest.get("tie", False)
        add(guest, guest["expected"])
