"""What a cloned VM must be changed in, so that it starts with another amount of memory. Pure."""

from typing import Any

from placement.proxmox import GuestConfig

_STATIC_MB, _FIRST_MODULE_MB, _MODULES_PER_SIZE = 1024, 512, 32


def changes(config: GuestConfig, memory_mb: int, numa0: str | None) -> dict[str, Any]:
    """Work out the options to set. None deletes one."""
    # The template's cells add up to the template's memory.
    found: dict[str, Any] = dict.fromkeys(config.numa_keys)
    if config.balloon_mb:
        # Proxmox compares the new memory with the present floor, even if the call deletes that.
        found["balloon"] = memory_mb if config.balloon_mb > memory_mb else None
    if numa0:
        found |= {"numa": True, "numa0": numa0}
    if "memory" in config.hotplug:
        if numa0 or not _is_whole_modules(memory_mb):
            found["hotplug"] = ",".join(each for each in config.hotplug if each != "memory") or "0"
        else:
            found["numa"] = True
    return found


def _is_whole_modules(memory_mb: int) -> bool:
    rest, module = memory_mb - _STATIC_MB, _FIRST_MODULE_MB
    while rest > module * _MODULES_PER_SIZE:
        rest, module = rest - module * _MODULES_PER_SIZE, module * 2
    return rest >= 0 and rest % module == 0
