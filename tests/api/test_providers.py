"""Providers, with their inventories, traits and aggregates, and the names that those use."""

from uuid import uuid4

import pytest

pytestmark = pytest.mark.both_databases

ALL = "/resource_providers"
GENERATION = "resource_provider_generation"
RACK, ROW = str(uuid4()), str(uuid4())


def generation(api, uuid):
    return api.get(f"{ALL}/{uuid}").ok()["generation"]


def test_a_provider_is_made_renamed_and_deleted(api):
    uuid = str(uuid4())
    made = api.post(ALL, {"name": "né 😀", "uuid": uuid.upper()}, version="1.19")
    assert (made.status, made.content) == (201, b"")
    assert made.headers["location"].endswith(f"{ALL}/{uuid}")
    assert api.providers() == {"né 😀": uuid}
    renamed = api.put(f"{ALL}/{uuid}", {"name": "pve1"}, version="1.0").ok()
    assert renamed.keys() == {"uuid", "name", "generation", "links"}
    assert (renamed["name"], renamed["generation"]) == ("pve1", 0)
    assert api.delete(f"{ALL}/{uuid}").status == 204
    gone = api.get(f"{ALL}/{uuid}")
    assert (gone.status, "No resource provider with uuid" in gone.detail) == (404, True)


def test_nova_can_tell_a_taken_name_from_a_taken_uuid(api, node):
    by_name, by_both = (api.post(ALL, {"name": "pve1", **more}) for more in ({}, {"uuid": node}))
    assert by_name.code == by_both.code == "placement.duplicate_name"
    assert "Conflicting resource provider name:" in by_name.detail
    assert "Conflicting resource provider name:" not in by_both.detail


def test_a_subtree_moves_as_a_whole_but_never_under_itself(api, node):
    cell = api.add_provider("cell", parent=node)
    gpu, other = api.add_provider("gpu", parent=cell), api.add_provider("pve2")

    def move(parent):
        return api.put(f"{ALL}/{cell}", {"name": "cell", "parent_provider_uuid": parent}).status

    def root_of_gpu():
        return api.get(f"{ALL}/{gpu}").ok()["root_provider_uuid"]

    assert (move(gpu), move(cell), move(RACK), root_of_gpu()) == (400, 400, 400, node)
    assert (move(other), root_of_gpu()) == (200, other)
    assert (move(None), root_of_gpu()) == (200, cell)


def test_what_is_in_use_cannot_be_deleted(api):
    node = api.add_provider("pve1", traits=["CUSTOM_FAST"])
    child = api.add_provider("child", parent=node, CUSTOM_SEAT=2)
    api.allocate({child: {"CUSTOM_SEAT": 1}}).ok()
    for path, code in {
        f"{ALL}/{node}": "resource_provider.cannot_delete_parent",
        f"{ALL}/{child}": "resource_provider.inuse",
        f"{ALL}/{child}/inventories": "inventory.inuse",
        f"{ALL}/{child}/inventories/CUSTOM_SEAT": "concurrent_update",
        "/resource_classes/CUSTOM_SEAT": "undefined_code",
        "/traits/CUSTOM_FAST": "undefined_code",
    }.items():
        refused = api.delete(path)
        assert (refused.status, refused.code) == (409, f"placement.{code}"), path
    assert api.usage(child) == {"CUSTOM_SEAT": 1}


def test_a_listing_is_filtered(api):
    big = api.add_provider("big", traits=["CUSTOM_FAST"], aggregates=[RACK], VCPU=8)
    api.add_provider("a-child", parent=big, aggregates=[ROW], VGPU=1)
    small = api.add_provider("small", aggregates=[RACK, ROW], VCPU=2)
    for query, names in {
        "": ["big", "small", "a-child"],
        "name=big": ["big"],
        f"uuid={small}": ["small"],
        "resources=VCPU:3": ["big"],
        f"in_tree={big}": ["big", "a-child"],
        "required=!CUSTOM_FAST": ["small", "a-child"],
        f"member_of={RACK}&member_of={ROW}": ["small"],
        f"member_of=!{RACK}": ["a-child"],
    }.items():
        listed = api.get(f"{ALL}?{query}").ok()["resource_providers"]
        assert [each["name"] for each in listed] == names, query


def test_a_stale_generation_changes_nothing(api, node):
    for part, value in {
        "inventories": {},
        "traits": ["HW_NUMA_ROOT"],
        "aggregates": [RACK],
    }.items():
        path = f"{ALL}/{node}/{part}"
        before = api.get(path).ok()
        refused = api.put(path, {part: value, GENERATION: 0})
        assert (refused.status, refused.code) == (409, "placement.concurrent_update")
        assert "consumer generation conflict" not in refused.detail
        assert api.get(path).ok() == before


def test_a_generation_rises_only_where_placement_raises_it(api, node):
    consumer = uuid4()
    for rise, change in [
        (1, lambda: api.set_on_provider(node, "traits", ["HW_NUMA_ROOT"])),
        (0, lambda: api.set_on_provider(node, "traits", ["HW_NUMA_ROOT"])),
        (0, lambda: api.put(f"{ALL}/{node}/aggregates", [RACK], version="1.18").ok()),
        (1, lambda: api.set_on_provider(node, "aggregates", [RACK])),
        (1, lambda: api.set_on_provider(node, "inventories", {"VCPU": {"total": 8}})),
        (1, lambda: api.set_on_provider(node, "inventories", {"VCPU": {"total": 8}})),
        (1, lambda: api.allocate({node: {"VCPU": 1}}, consumer).ok()),
        (0, lambda: api.delete(f"/allocations/{consumer}").ok()),
    ]:
        before = generation(api, node)
        change()
        assert generation(api, node) == before + rise


def test_one_inventory_is_added_changed_and_deleted(api, node):
    path, new = f"{ALL}/{node}/inventories", {"resource_class": "DISK_GB", "total": 100.0}
    added = api.post(path, new)
    assert added.headers["location"].endswith(f"{path}/DISK_GB")
    assert added.ok() == {
        "total": 100,
        "reserved": 0,
        "min_unit": 1,
        "max_unit": 2**31 - 1,
        "step_size": 1,
        "allocation_ratio": 1.0,
        GENERATION: 2,
    }
    assert api.post(path, new).status == 409
    change = {"total": 50, GENERATION: 2}
    statuses = [api.put(f"{path}/{name}", change).status for name in ("VGPU", "NONE", "DISK_GB")]
    assert statuses == [400, 404, 200]
    assert api.get(f"{path}/DISK_GB").ok()["total"] == 50
    api.delete(f"{path}/DISK_GB").ok()
    assert "No inventory of class" in api.get(f"{path}/DISK_GB").detail


def test_a_bad_inventory_is_refused_by_naming_its_field(api, node):
    for field, value in [
        *(("total", value) for value in (0, 1.5, "4", True, None, 2**31)),
        ("reserved", 5),
        ("allocation_ratio", "1.5"),
        ("colour", "red"),
    ]:
        record = {"resource_class": "VGPU", "total": 4, field: value}
        refused = api.post(f"{ALL}/{node}/inventories", record)
        assert (refused.status, field in refused.detail) == (400, True), record


@pytest.mark.parametrize("kind", ["traits", "resource_classes"])
def test_only_custom_names_come_and_go(api, kind):
    standard = {"traits": "HW_NUMA_ROOT", "resource_classes": "VCPU"}[kind]
    path = f"/{kind}/CUSTOM_NEW"
    steps = (api.get, api.put, api.put, api.delete, api.get)
    assert [step(path).status for step in steps] == [404, 201, 204, 204, 404]
    for name in (standard, "custom_new", "CUSTOM_", "CUSTOM_A%0A", "CUSTOM_" + "A" * 249):
        assert api.put(f"/{kind}/{name}").status == 400
    assert api.delete(f"/{kind}/{standard}").status == 400


def test_traits_are_listed_by_name_and_by_use(api):
    api.add_provider("pve1", traits=["CUSTOM_USED"])
    api.put("/traits/CUSTOM_IDLE").ok()
    for query, names in {
        "name=startswith:CUSTOM_": ["CUSTOM_IDLE", "CUSTOM_USED"],
        "name=in:CUSTOM_IDLE,CUSTOM_NONE": ["CUSTOM_IDLE"],
        "associated=true": ["CUSTOM_USED"],
        "associated=false&name=startswith:CUSTOM_": ["CUSTOM_IDLE"],
    }.items():
        assert sorted(api.get(f"/traits?{query}").ok()["traits"]) == names


def test_a_renamed_class_keeps_its_inventories_and_allocations(api):
    node, consumer = api.add_provider("pve1", CUSTOM_OLD=4), uuid4()
    api.allocate({node: {"CUSTOM_OLD": 3}}, consumer).ok()
    api.put("/resource_classes/CUSTOM_OLD", {"name": "CUSTOM_NEW"}, version="1.6").ok()
    assert api.usage(node) == api.held_by(consumer)[node] == {"CUSTOM_NEW": 3}
    assert api.get("/resource_classes/CUSTOM_OLD").status == 404
