"""Which CPUs a VM can run on. Proxmox compares none, and a wrong one crashes the guest."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from placement.errors import did_you_mean
from placement.model import places
from placement.scheduler.model import Provider

DEFAULT_MODEL = "kvm64"
_PASSED_THROUGH = ("host", "max")
_V2 = frozenset({"cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"})
_V3 = _V2 | {"aes", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"}
_FLAGS_OF = {
    **dict.fromkeys(("kvm64", "qemu64", "kvm32", "qemu32"), frozenset[str]()),
    "x86-64-v2": _V2,
    "x86-64-v2-aes": _V2 | {"aes"},
    "x86-64-v3": _V3,
    "x86-64-v4": _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
}
ENCRYPTIONS = ("amd-sev", "intel-tdx")
_AMD, _INTEL = "AuthenticAMD", "GenuineIntel"
_FAMILIES = (
    ("epyc-(genoa|turin)", _AMD, "x86-64-v4"),
    ("epyc", _AMD, "x86-64-v3"),
    ("opteron|phenom|athlon", _AMD, DEFAULT_MODEL),
    ("skylake-server|icelake-server|cascadelake|cooperlake|[a-z]+rapids", _INTEL, "x86-64-v4"),
    ("haswell|broadwell|skylake|icelake|[a-z]+forest", _INTEL, "x86-64-v3"),
    ("westmere|sandybridge|ivybridge", _INTEL, "x86-64-v2-aes"),
    ("nehalem", _INTEL, "x86-64-v2"),
    ("conroe|penryn|core2?duo|knightsmill", _INTEL, DEFAULT_MODEL),
)
"""How the names of vendors' models begin, each with a generic model that it includes."""
# Listed are those that do not count, so that a flag we have never heard of does.
_HOST_ONLY = frozenset(
    """
    acpi aperfmperf arch_lbr arch_perfmon art bts constant_tsc cpuid cpuid_fault dca ds_cpl dtes64
    dtherm dts eagerfpu epb est ht hfi hybrid_cpu ida intel_ppin intel_pt invpcid_single monitor
    nonstop_tsc nonstop_tsc_s3 nopl pbe pconfig pdcm pebs pln pti pts rep_good sdbg smx
    split_lock_detect tm tm2 tme tsc_known_freq tsc_reliable xtopology xtpr hypervisor
    cat_l2 cat_l3 cdp_l2 cdp_l3 mba rdt_a rdpru bmec smba abmc
    ept ept_ad flexpriority tpr_shadow vnmi vpid
    amd_dcm amd_lbr_pmc_freeze amd_lbr_v2 amd_ppin avic bpext brs cpb cppc debug_swap decodeassists
    extapic extd_apicid hw_pstate ibs irperf mwaitx overflow_recov perfctr_llc perfctr_nb
    rapl skinit smca sme succor tce wdt x2avic v_spec_ctrl sev sev_es sev_snp tdx_host_platform
    proc_feedback retpoline retpoline_amd rsb_ctxsw ibpb_exit_to_user
    """.split()  # noqa: SIM905
)
_HOST_ONLY_FAMILIES = ("hwp", "cqm")
_LINUX_NAMES = {"spec-ctrl": "ibrs", "amd-sev": "sev", "intel-tdx": "tdx_host_platform"}


class Cpu(NamedTuple):
    vendor: str
    """Empty if it is not known."""
    model: str
    flags: str
    """As Linux lists them."""


def of(node: Provider) -> Cpu | None:
    """Read a node's CPU from its label. None if it has never been seen."""
    label = node.labels.get(places.CPU)
    return Cpu(**label) if label else None


def needs_like_cpu(model: str, *, live: bool) -> bool:
    """Say whether only a comparison with a node that runs this model can tell where it runs."""
    return live if model in _PASSED_THROUGH else model.lower() not in _FLAGS_OF


def correction(model: str) -> str:
    """Suggest the generic model that a misspelled one stands for. Proxmox minds the case."""
    spelled = [name.replace("aes", "AES") for name in (*_FLAGS_OF, *_PASSED_THROUGH)]
    is_vendors = any(re.match(start, model.lower()) for start, _, _ in _FAMILIES)
    is_known = model in spelled or is_vendors or model.startswith("custom-")
    return "" if is_known else did_you_mean(model, spelled)


def flags_needed(model: str, extra: Iterable[str], home: Cpu | None) -> frozenset[str]:
    """Find the flags of a generic model, and of the `extra` ones that are known by name at home."""
    named = {_LINUX_NAMES.get(flag, flag.replace("-", "_")) for flag in extra}
    return _FLAGS_OF.get(model.lower(), frozenset()) | (named & _all(home.flags if home else ""))


@lru_cache(1024)
def may_run(cpu: Cpu | None, model: str) -> bool:
    """Say whether the CPU has the vendor and the generation that a model's name calls for."""
    for start, vendor, level in _FAMILIES:
        if re.match(start, model.lower()):
            return cpu is not None and cpu.vendor in ("", vendor) and has(cpu, _FLAGS_OF[level])
    return True


def has(cpu: Cpu | None, flags: frozenset[str]) -> bool:
    return cpu is not None and flags <= _all(cpu.flags)


@lru_cache(1024)
def stands_in_for(cpu: Cpu | None, home: Cpu | None) -> bool:
    """Say whether a guest finds on `cpu` all that it can see of `home`."""
    if cpu is None or home is None:
        return False
    same_make = cpu.vendor == home.vendor if cpu.vendor and home.vendor else cpu.model == home.model
    lacking = _all(home.flags) - _all(cpu.flags) - _HOST_ONLY
    return same_make and all(flag.startswith(_HOST_ONLY_FAMILIES) for flag in lacking)


@lru_cache(256)
def _all(flags: str) -> frozenset[str]:
    return frozenset(flags.split())
