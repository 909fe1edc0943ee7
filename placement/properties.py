"""Proxmox's property strings, such as `virtio,bridge=vmbr0,tag=5`."""


def parse_properties(text: str, default_key: str) -> dict[str, str]:
    """Read `a,B=1` as `{default_key: "a", "b": "1"}`. Of a repeated key, the last value counts."""
    found = {}
    for part in filter(None, map(str.strip, text.split(","))):
        key, equals, value = part.partition("=")
        if equals and not key.startswith("/"):  # A path may contain "=".
            found[key.strip().lower()] = value.strip()
        else:
            found[default_key] = part
    return found
