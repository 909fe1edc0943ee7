"""The options that say what is wanted, and the request that they make."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import click
from click import option

from placement.cli import values
from placement.cli.values import DURATION, options, read_text
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU, custom_name

SIZES = {VCPU: "cpus", MEMORY_MB: "memory", DISK_GB: "disk"}
"""The resource classes that have an option, and a column, of their own."""
_SECRETS = {"lxc": "password", "qemu": "cipassword"}
_SSH_KEYS = {"lxc": "ssh-public-keys", "qemu": "sshkeys"}
_POLICIES = ("anti-affinity", "affinity", "soft-anti-affinity", "soft-affinity")

size_options = options(
    option("--cpus", type=click.IntRange(1), metavar="N", help="Virtual CPUs."),
    option("--memory", type=values.MEMORY, help="As in 8G or 512MiB."),
    option("--disk", type=values.DISK_SIZE, help="As in 40G."),
    option("--resource", type=values.AMOUNT, multiple=True, help="As in CUSTOM_PCI_GPU=1."),
)
place_options = options(
    option("--pool", multiple=True, metavar="NAME", help="Only in this pool of nodes, or these."),
    option("--cluster", metavar="NAME", help="Only in this cluster."),
    option("--required", multiple=True, metavar="TRAIT", help="A, !A to forbid, or in:A,B."),
)
strategy_option = option(
    "--strategy", metavar="NAME", help="spread, pack, topsis, weighted or keep_room."
)
choice_options = options(
    strategy_option,
    option("--weight", "weights", type=values.PAIR, multiple=True, help="For weighted: VCPU=2."),
    option("--keep-room-for", type=values.AMOUNT, multiple=True, help="For keep_room: VCPU=32."),
    option("--randomize", metavar="HOW", help="ties, top:N or true."),
    option("--seed", type=click.IntRange(0), metavar="N", help="Repeats a random order."),
)
shape_options = options(
    size_options,
    option("--storage", metavar="ID", help="For --disk. [default: chosen]"),
    option("--extra-disk", "disks", type=values.DISK, multiple=True, help="As in ceph:500G."),
    option("--numa", is_flag=True, help="Take CPUs and memory from one NUMA cell."),
    place_options,
    option("--node", "nodes", multiple=True, metavar="NAME", help="Only here, or on these."),
    option("--group", metavar="NAME", help="Keep its members apart, or as --policy says."),
    option(
        "--policy",
        type=click.Choice(_POLICIES, case_sensitive=False),
        metavar="POLICY",
        help=f"{', '.join(_POLICIES)}.",
    ),
    option("--across", metavar="LABEL", help="For --group: by this label, as in rack."),
    option("--ip-pool", metavar="NAME", help="Also hold an address from this pool."),
    choice_options,
    option("--template", metavar="NAME", help="A template's name or VMID, or an ostemplate."),
)
"""What a guest is, and where it may run."""
candidate_options = options(
    shape_options,
    option("--reservation", metavar="NAME", help="Draw on this reservation."),
    option(
        "--create",
        type=click.Choice(list(_SECRETS), case_sensitive=False),
        help="Build and start the guest, from --template.",
    ),
    option("--set", "settings", type=values.PAIR, multiple=True, help="For --create: tags=ci."),
    option("--preemptible", is_flag=True, help="May be destroyed for a higher priority."),
)
"""All that decides where a new claim can go without evicting."""
claim_options = options(
    candidate_options,
    option("--ssh-keys-file", metavar="FILE", help="For --create: public keys to let in."),
    option("--password-file", metavar="FILE", help="For --create. With -, stdin or a prompt."),
    option("--adopt", type=int, metavar="VMID", help="Take over this guest. It needs no sizes."),
    option("--hold", type=DURATION, help="How long to hold while there is no guest."),
    option(
        "--on-lapse",
        type=click.Choice(["keep", "forget"], case_sensitive=False),
        help="Its record, VMID and IP, when the hold ends.",
    ),
    option("--max-age", type=DURATION, help="Destroy the guest after this long."),
    option("--expire-when-stopped", type=DURATION, help="Destroy it once stopped for this long."),
    option(
        "--wait",
        type=values.WAIT_DURATION,
        is_flag=False,
        flag_value="forever",
        help="Queue if it does not fit, for at most this long.",
    ),
    option("--priority", type=int, metavar="N", help="Higher outranks lower. [default: 0]"),
    option("--preempt", is_flag=True, help="If nothing fits, evict lower priorities."),
)


def request_from(given: Mapping[str, Any]) -> dict[str, Any]:
    """Build a request's fields. An option that nothing here takes is the field of its own name."""
    left = {key: value for key, value in given.items() if _is_given(value)}
    fields = {
        "resources": _resources(left),
        "required": [*left.pop("required", ()), *_pool_terms(_split(left.pop("pool", ())))],
        "nodes": _split(left.pop("nodes", ())),
        "weights": {key.upper(): value for key, value in left.pop("weights", ())},
        "keep_room_for": dict(left.pop("keep_room_for", ())),
        "group": _group(left),
        "create": _create(left),
    }
    return left | {key: value for key, value in fields.items() if value}


def _split(lists: Collection[str]) -> list[str]:
    return [name.strip() for each in lists for name in each.split(",")]


def _is_given(value: object) -> bool:
    return value is not None and value is not False and value != ()


def _resources(left: dict[str, Any]) -> dict[str, int]:
    pairs = [(name, left.pop(key)) for name, key in SIZES.items() if key in left]
    pairs += left.pop("resource", ())
    if not (pairs or "adopt" in left):
        raise click.UsageError("Say how much, as in --cpus 2 --memory 8G --disk 40G.")
    if len(dict(pairs)) < len(pairs):
        raise click.UsageError("--resource names a class that is given already.")
    return dict(pairs)


def _group(left: dict[str, Any]) -> dict[str, str] | None:
    if "group" in left:
        group = {"name": left.pop("group"), "policy": left.pop("policy", _POLICIES[0])}
        return group | ({"across": left.pop("across")} if "across" in left else {})
    for key in left.keys() & {"policy", "across"}:
        raise click.UsageError(f"--{key} needs --group.")
    return None


def _create(left: dict[str, Any]) -> dict[str, Any] | None:
    if "create" not in left:
        if left.keys() & {"settings", "ssh_keys_file", "password_file"}:
            raise click.UsageError("--set, --ssh-keys-file and --password-file need --create.")
        return None
    kind = left.pop("create")
    create = {key.lower(): value for key, value in left.pop("settings", ())} | {"type": kind}
    if create.keys() & set(_SECRETS.values()):
        raise click.UsageError("Others can see a command line: give --password-file instead.")
    if "template" not in left and not create.keys() & {"ostemplate", "clone"}:
        raise click.UsageError("--create needs --template.")
    if "ssh_keys_file" in left:
        create[_SSH_KEYS[kind]] = read_text(left.pop("ssh_keys_file"), "SSH keys")
    if "password_file" in left:
        create[_SECRETS[kind]] = read_text(left.pop("password_file"), "password")
    return create


def _pool_terms(pools: Iterable[str]) -> list[str]:
    """Return what to require for a node in any of these pools."""
    traits = [custom_name("POOL", name) for name in pools]
    return [f"in:{','.join(traits)}"] if len(traits) > 1 else traits
