import logging
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from placement.config.load import Config, _read_toml
from placement.errors import SetupError

CLUSTER = """
[[cluster]]
name = "lab"
urls = ["https://pve1.example.org:8006"]
token = "placement@pve!sync=hunter2"
"""
PLAIN = f"""workers = 3
{CLUSTER}reserved_memory_mb = 4096
sync_interval = "90s"
pools = {{ gold = ["pve1", "pve2"] }}
allow_create = true
"""
AS_TYPED = """ Workers = "3"
[[Cluster]]
NAME = " lab "
urls = "PVE1.example.org/#v1:0:18"
token = "PVEAPIToken=placement@pve!sync=hunter2"
reserved_memory_mb = "4 GiB"
sync_interval = "1m 30 SEC"
pools = { gold = "pve1, pve2," }
allow_create = "Yes"
"""


@pytest.fixture
def load(tmp_path):
    def load_file(content, **overrides):
        path = tmp_path / "placement.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Config(path, **overrides)

    return load_file


def essentials(settings):
    [lab] = settings.clusters
    values = (lab.name, lab.urls, lab.api_token(), lab.reserved_memory_mb, lab.sync_interval)
    return settings.workers, *values, lab.pools, lab.allow_create


@pytest.mark.parametrize(
    "content",
    [PLAIN, AS_TYPED, PLAIN.replace("\n", "\r\n").encode("utf-8-sig"), PLAIN.encode("utf-16")],
    ids=["plain", "as typed", "BOM and CRLF", "UTF-16"],
)
def test_the_file_is_read_however_it_was_typed_or_saved(load, content):
    assert essentials(load(content).settings) == (
        3,
        "lab",
        ("https://pve1.example.org:8006",),
        "placement@pve!sync=hunter2",
        4096,
        90,
        {"gold": ("pve1", "pve2")},
        True,
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[scheduler]\ndatabase = "postgresql://u:hunter2@db/x"', "Put database at the top"),
        (f"{CLUSTER}[quotas.ci]\nallow_create = true", "Put allow_create directly under"),
        (f"allow_create = true\n{CLUSTER}", "Put allow_create directly under"),
        (f'{CLUSTER}[[cluster]]\nname = "lab"\nallow_create = true', "lab is there more than once"),
        (f"{CLUSTER}timeout = 0", "Must be at least 0.1 seconds."),
        ("default_hold = 0", "Must be at least 1 second."),
        ("wokers = 2", "wokers: Unknown key. Did you mean workers?"),
        (CLUSTER + "cpu_ration = 2", "cluster[0].cpu_ration: Unknown key. Did you mean cpu_ratio?"),
        (CLUSTER + 'sync_interval = "soon"', "sync_interval: 'soon' is not a duration such as"),
        (CLUSTER + "cpu_ratio = 0", "cluster[0].cpu_ratio: Must be greater than 0"),
        (CLUSTER + "cpu_ratio = nan", "cluster[0].cpu_ratio: "),
        (CLUSTER + "vmid_range = [200, 100]", "vmid_range must be [lowest, highest]"),
        (CLUSTER + 'ca_file = "absent.pem"', "absent.pem: No such file"),
        (CLUSTER + 'user = "root"', "exactly one of token, token_file, or user"),
        (CLUSTER + "[cluster.node.pve1]\nreserved_cpu = 1", "node.pve1.reserved_cpu: Unknown key"),
        (CLUSTER.replace("!sync", ""), "token must look like user@realm!name=secret"),
        (CLUSTER.replace("https", "http"), "urls[0]: Must be an https URL"),
        (CLUSTER.replace("[[cluster]]", "[cluster]"), "Write [[cluster]]"),
        (CLUSTER + CLUSTER.replace("lab", "LAB"), "Two clusters have the same name"),
        ('[scheduler]\nstrategy = "spred"', "Did you mean spread?"),
        ("workers = 2.5", "workers: Must be a whole number"),
        ('bind = "8778"', "bind must be like 127.0.0.1:8778"),
        ('[ip_pools.a]\nnetwork = "10.0.0.0/24"\nrange = ["10.0.0.1", "10.0.1.1"]', "outside"),
        ("workers = ", "not valid TOML"),
        ("# caf\xe9\n".encode("latin-1"), "not UTF-8 text, at line 1"),
    ],
)
def test_a_mistake_names_its_key_and_cause_but_no_secret(load, content, message):
    with pytest.raises(SetupError) as refusal:
        load(content)
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_settings_do_not_print_their_secrets(load):
    settings = load(CLUSTER, database="postgresql://me:hunter2@db/books").settings
    assert "lab" in repr(settings)
    assert "hunter2" not in repr(settings)


def test_a_token_file_is_found_beside_the_config(load, tmp_path):
    (tmp_path / "token").write_text("a@pve!b=c\r\n", "utf-8-sig")
    config = load(CLUSTER.replace('token = "placement@pve!sync=hunter2"', 'token_file = "token"'))
    assert config.settings.clusters[0].api_token() == "a@pve!b=c"


def test_a_node_overrides_its_cluster_which_overrides_the_defaults(load):
    content = CLUSTER + "memory_ratio = 1.5\nreserved_cpus = 2\nnode.PVE1.reserved_cpus = 0"
    capacity = load(content).settings.clusters[0].capacity_of("pve1")
    assert (capacity.cpu_ratio, capacity.memory_ratio, capacity.reserved_cpus) == (4, 1.5, 0)


def test_an_edit_takes_effect_and_a_bad_one_leaves_the_last_good_settings(load, caplog):
    config = load('Workers = 1\ndefault_hold = "1m"', workers=5)
    config.path.write_text('default_hold = "20m"')
    assert (config.settings.default_hold, config.settings.workers) == (1200, 5)
    config.path.write_text('default_hold = "a while"')
    with caplog.at_level(logging.ERROR):
        assert config.settings.default_hold == 1200
    assert "default_hold" in caplog.text
    config.path.write_text("")
    assert config.settings.default_hold == 1200
    config.path.write_text('default_hold = "30m"')
    assert config.settings.default_hold == 1800


def test_a_bad_config_stops_start_up_with_one_sentence(run, tmp_path):
    Path(tmp_path, "bad.toml").write_text("wokers = 2")
    stopped = run("serve", "--config", tmp_path / "bad.toml")
    assert (stopped.status, stopped.err.count("\n")) == (1, 1)
    assert "Did you mean workers?" in stopped.err


def test_no_thread_acts_on_old_settings_while_another_reads_an_edit(tmp_path, monkeypatch):
    path = tmp_path / "placement.toml"
    path.write_text("workers = 1")
    config, others = Config(path), []

    def read_while_another_asks(file):
        others.append(pool.submit(lambda: config.settings))
        wait(others, timeout=0.2)
        return _read_toml(file)

    monkeypatch.setattr("placement.config.load._read_toml", read_while_another_asks)
    path.write_text("workers = 12")
    with ThreadPoolExecutor(1) as pool:
        assert config.settings.workers == 12
    assert [other.result().workers for other in others] == [12]
