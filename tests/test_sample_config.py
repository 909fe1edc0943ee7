"""The sample is the reference for every key, so it must be whole and true."""

import dataclasses
import re
from pathlib import Path

from placement.config.cluster import DEFAULT_CAPACITY, ClusterSettings, NodeSettings, NumaCell
from placement.config.ip_pools import IpPool
from placement.config.load import Config
from placement.config.rules import RuleSettings
from placement.config.selector import Selector
from placement.config.settings import Quota, SchedulerSettings, Settings

SAMPLE = (Path(__file__).parents[1] / "etc/placement.toml").read_text()
SECTIONS = (Settings, SchedulerSettings, ClusterSettings, NodeSettings, NumaCell, IpPool, Quota)
SECTIONS += (RuleSettings, Selector)


def load(folder, text):
    for name in ("server.pem", "server.key", "pve-root-ca.pem"):
        (folder / name).touch()
    (folder / "placement.toml").write_text(text)
    return Config(folder / "placement.toml").settings


def in_effect(settings):
    [lab] = settings.clusters
    scheduler = settings.scheduler
    without_capacity = dataclasses.replace(lab, **vars(DEFAULT_CAPACITY))
    rest = dataclasses.replace(settings, clusters=[without_capacity], scheduler=None)
    return rest, lab.capacity_of("pve1"), scheduler.preference, scheduler.max_candidates


def test_it_names_every_key():
    for section in SECTIONS:
        for field in dataclasses.fields(section):
            key = field.metadata["reader"].data_key or field.name
            assert re.search(rf"\b{key}( =|\]|\.\w+\])", SAMPLE), key


def test_every_key_can_be_turned_on(tmp_path):
    settings = load(tmp_path, re.sub(r"(?m)^#(?=[\w\[])", "", SAMPLE))
    assert settings.clusters[0].capacity_of("pve1").reserved_memory_mb == 16384
    assert settings.quotas["ci"].resources == {"VCPU": 64, "MEMORY_MB": 262144}


def test_the_defaults_that_it_shows_are_the_real_ones(tmp_path):
    above_examples = SAMPLE.partition("#[cluster.node")[0]
    spelled_out = re.sub(r"(?m)^#(?=\w)(?!.*e\.g\.)", "", above_examples)
    assert "\ncpu_ratio = " in spelled_out
    assert in_effect(load(tmp_path, spelled_out)) == in_effect(load(tmp_path, SAMPLE))
