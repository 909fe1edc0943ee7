"""We can read all that Proxmox's own code answered, and the simulator answers alike."""

import re
from collections import defaultdict
from functools import cache

import pytest
from recorded_bench import FILES, Bench, recordings

from placement.proxmox import (
    addresses,
    guest_config,
    ha,
    node_replies,
    permissions,
    resources,
    storage_replies,
    tasks,
)

NODE, GUEST = "/nodes/{node}", "/nodes/{node}/{type}/{vmid}"
TASK = f"{NODE}/tasks/{{upid}}"
CONTENT = f"{NODE}/storage/{{storage}}/content"
PARSERS = {
    "/version": lambda r: resources.parse_version(r.data),
    "/access/permissions": lambda r: permissions.parse_permissions(r.data),
    "/cluster/ha/groups": lambda r: ha.parse_ha_groups(r.data, []),
    "/cluster/ha/resources": lambda r: ha.parse_ha_groups([], r.data),
    "/cluster/ha/rules": lambda r: ha.parse_ha_rules(r.data),
    "/cluster/ha/status/manager_status": lambda r: ha.parse_ha_status(r.data),
    "/cluster/mapping/pci": lambda r: resources.parse_pci_mappings(r.data),
    "/cluster/nextid": lambda r: int(r.data),
    "/cluster/options": lambda r: resources.parse_next_id_range(r.data),
    "/cluster/resources": lambda r: resources.parse_resources(r.data),
    "/cluster/status": lambda r: resources.parse_membership(r.data),
    "/cluster/tasks": lambda r: tasks.parse_task_list(r.data),
    f"{NODE}/network": lambda r: (
        node_replies.parse_bridges(r.data),
        addresses.parse_node_addresses(r.data),
    ),
    f"{NODE}/status": lambda r: node_replies.parse_node_status(r.data),
    f"{NODE}/storage": lambda r: node_replies.parse_node_storages(r.data, "pve1"),
    f"{NODE}/tasks": lambda r: tasks.parse_task_list(r.data),
    CONTENT: lambda r: storage_replies.parse_volumes(r.data),
    f"{TASK}/status": lambda r: tasks.parse_task_status(r.data),
    f"{TASK}/log": lambda r: tasks.parse_task_log(r.data),
    f"{GUEST}/config": lambda r: guest_config.parse_config(r.kind, r.data),
    f"{GUEST}/pending": lambda r: guest_config.parse_pending(r.kind, r.data),
    f"{GUEST}/status/current": lambda r: resources.parse_guest_row(r.data, "pve1", r.kind),
}

# Keys that the simulator leaves out, because nothing of ours reads them.
UNREAD = {
    "/cluster/ha/groups": "digest",
    "/cluster/ha/resources": "digest",
    "/cluster/ha/rules": "digest order",
    "/cluster/ha/status/manager_status": "lrm_status timestamp uid",
    "/cluster/mapping/pci": "digest",
    "/cluster/options": "allowed-tags description",
    "/cluster/tasks": "saved",
    f"{NODE}/network": "autostart bridge_fd bridge_ports bridge_stp comments ipam method6 netmask"
    " priority vlanaware",
    f"{NODE}/status": "family user_hz idle ksm kversion wait",
    CONTENT: "ctime parent used",
    f"{GUEST}/status/current": "agent clipboard serial swap maxswap",
}
# Keys that only the simulator sends, and why the bench did not.
UNRECORDED = {
    "/cluster/mapping/pci": ("description", "its mapping has none"),
    "/cluster/options": ("keyboard", "the installer sets it"),
    "/cluster/resources": ("lock tags", "not every kind of guest had them"),
    f"{NODE}/network": ("active", "it had no links"),
}
# The simulator's version 8 is 8.2.2, and these came later.
SINCE_8_2_2 = {(("[node]", "hastate"), "str")}
# Of a migration's log, the lines that tell where it goes and why it failed.
TELLING = re.compile(r"starting migration|found \w+ disk|can't|ERROR|aborting")


def route(real):
    return re.sub("qemu|lxc", "{type}", real.template)


def shape(value, place=()):
    """Give each key's place and type. Rows of different `type` are kept apart."""
    if isinstance(value, list):
        return {(place, "list")}.union(*(shape(row, (*place, _row_name(row))) for row in value))
    if isinstance(value, dict):
        parts = (shape(item, (*place, _key_name(key, place))) for key, item in value.items())
        return {(place, "object")}.union(*parts)
    return {(place, "number" if type(value) in (int, float) else type(value).__name__)}


def _row_name(row):
    is_kind = isinstance(row, dict) and "upid" not in row
    return f"[{row.get('key') or row.get('type', '')}]" if is_kind else "[]"


def _key_name(key, place):
    is_name = re.fullmatch(r"/.*|pve\d|(vm|ct):\d+|[A-Z]\w+\.[\w.]+", key)
    return "*" if is_name else key


def without(shapes, keys):
    return {(place, type) for place, type in shapes if not set(place) & set(keys.split())}


@cache
def recorded_shapes():
    shapes = defaultdict(set)
    for real in recordings():
        if real.status == 200:
            shapes[real.method, real.template] |= shape(real.data)
    return shapes


def telling_lines(rows):
    lines = (re.sub(r"^[\d-]+ [\d:]+ | \((duration )?[\d.:]+\)", "", row["t"]) for row in rows)
    return sorted(filter(TELLING.search, lines))


def differences(real):
    bench = Bench(real)
    ours = bench.replay()
    if ours.status != real.status:
        yield f"status {ours.status} ({ours.reason} {ours.errors}), not {real.status}"
    elif real.status == 200:
        yield from _differences_in_data(real, ours.reply)
        if real.method != "GET" and real.data:
            yield from _differences_in_outcome(real, bench, ours.reply)
    elif real.status in (401, 595):
        return  # These are worded by whatever failed.
    elif (ours.reason, ours.errors.keys()) != (real.reason, real.errors.keys()):
        yield f"{ours.reason} {ours.errors}, not {real.reason} {real.errors}"


def _differences_in_data(real, reply):
    name, ours = route(real), shape(reply)
    newer = SINCE_8_2_2 if FILES[real.file] == 8 else set()
    if lacking := without(shape(real.data), UNREAD.get(name, "")) - newer - ours:
        yield f"lacks {sorted(lacking)}"
    known = recorded_shapes()[real.method, real.template]
    if invented := without(ours, UNRECORDED.get(name, ("",))[0]) - known:
        yield f"invents {sorted(invented)}"
    if name == f"{TASK}/status" and reply.get("exitstatus") != real.data.get("exitstatus"):
        yield f"ends with {reply.get('exitstatus')}"
    if name == f"{TASK}/log" and telling_lines(reply) != telling_lines(real.data):
        yield f"logs {telling_lines(reply)}, not {telling_lines(real.data)}"


def _differences_in_outcome(real, bench, upid):
    """Compare a write's task, and the new guest with the first reading of it that was recorded."""
    if upid.split(":")[5:] != real.data.split(":")[5:]:
        yield f"starts {upid}"
    if (ending := bench.cluster.tasks.by_upid[upid].exitstatus) != "OK":
        yield f"ends with {ending}"
    vmid = real.params.get("newid") or real.params.get("vmid")
    later = (r for r in recordings() if r.file == real.file and r.line > real.line)
    first = next(
        (r for r in later if r.status == 200 and r.variables.get("vmid", "") == vmid), None
    )
    if first and first.method == "GET" and first.path.endswith("/config"):
        ours = bench.call("GET", first.path).reply
        if unlike := _comparable(ours) ^ _comparable(first.data):
            yield f"makes a config that differs in {sorted(unlike, key=str)}"


def _comparable(config):
    """Give a config's entries without what is random, the order of properties, or disks' names."""
    random = r"(\w\w:){5}\w\w|[0-9a-f-]{36,}|disk-\d|\.raw|\.qcow2"
    return {
        (key, type(value).__name__, *sorted(re.sub(random, "", str(value)).split(",")))
        for key, value in config.items()
    }


@pytest.mark.parametrize("file", FILES)
def test_our_parsers_read_every_recorded_reply(file):
    replies = [real for real in recordings() if real.file == file and real.status == 200]
    assert replies
    for real in replies:
        if real.method == "GET":
            assert PARSERS[route(real)](real) is not None, real
        elif real.data is not None:
            assert tasks.parse_upid(real.data).node == real.variables["node"], real


@pytest.mark.parametrize("file", FILES)
def test_the_simulator_answers_every_recorded_call_alike(file):
    calls = [real for real in recordings() if real.file == file]
    found = [f"{real}: {difference}" for real in calls for difference in differences(real)]
    assert calls
    assert not found, "\n".join(found)


def test_an_auditor_is_listed_templates_and_no_guests_volumes():
    [real] = (
        each
        for each in recordings()
        if each.file.endswith("auditor") and each.path.endswith("nas/content") and not each.params
    )
    ours = Bench(real).replay().reply
    assert [row["content"] for row in ours] == [row["content"] for row in real.data] == ["vztmpl"]
