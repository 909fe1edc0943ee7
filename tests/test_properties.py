"""Proxmox's `a=1,b=2`, as Proxmox writes it and as people type it."""

import pytest

from placement.properties import parse_properties


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("ceph:vm-1-disk-0,size=8G", {"default": "ceph:vm-1-disk-0", "size": "8G"}),
        ("/srv/a=b,mp=/mnt/c=d", {"default": "/srv/a=b", "mp": "/mnt/c=d"}),
        (" Bridge = Lan , ,virtio,", {"bridge": "Lan", "default": "virtio"}),
        ("virtio,tag=1,e1000,tag=2", {"default": "e1000", "tag": "2"}),
    ],
)
def test_a_property_string_is_read(text, expected):
    assert parse_properties(text, "default") == expected
