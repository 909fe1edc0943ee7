"""Processors, as `add_node(name, **EPYC)` takes them, and what QEMU's CPU models need of one."""

from .volumes import Json

INTEL, AMD = "GenuineIntel", "AuthenticAMD"

_V1 = """fpu vme de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr
    sse sse2 syscall nx lm"""
_V2 = f"{_V1} pni ssse3 cx16 sse4_1 sse4_2 popcnt lahf_lm"
_V3 = f"{_V2} aes avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
_WESTMERE = f"{_V2} aes pclmulqdq"
_SANDY_BRIDGE = f"{_WESTMERE} x2apic tsc_deadline_timer xsave avx rdtscp xsaveopt"
_HASWELL = f"{_SANDY_BRIDGE} {_V3} pcid rdrand fsgsbase smep erms invpcid"
_BROADWELL = f"{_HASWELL} 3dnowprefetch rdseed adx smap"
_SKYLAKE = f"{_BROADWELL} {_V4} pdpe1gb clflushopt clwb xsavec xgetbv1 pku"
_ZEN = f"""{_V3} pclmulqdq rdrand mmxext fxsr_opt pdpe1gb rdtscp cr8_legacy sse4a misalignsse
    3dnowprefetch osvw fsgsbase smep rdseed adx smap clflushopt sha_ni xsaveopt xsavec xgetbv1"""
_ROME = f"{_ZEN} clwb rdpid umip clzero xsaveerptr wbnoinvd"

# Power management, monitoring and the kernel's own notes: no guest depends on these.
_ANY_HOST = "ht constant_tsc rep_good nopl nonstop_tsc cpuid aperfmperf monitor"
_INTEL_HOST = f"""{_ANY_HOST} dts acpi tm pbe arch_perfmon pebs bts xtopology dtes64 ds_cpl est tm2
    xtpr pdcm epb tpr_shadow flexpriority ept vpid dtherm"""
_OLD_XEON_HOST = f"{_INTEL_HOST} smx dca ida pln pts"
_MONITORING = "cat_l3 cdp_l3 cqm rdt_a cqm_llc cqm_occup_llc cqm_mbm_total cqm_mbm_local"
_XEON_HOST = f"""{_OLD_XEON_HOST} {_MONITORING} art sdbg cpuid_fault intel_ppin ept_ad intel_pt mba
    hwp hwp_act_window hwp_epp hwp_pkg_req"""
_AMD_HOST = f"""{_ANY_HOST} {_MONITORING} extd_apicid rapl extapic ibs skinit wdt tce perfctr_nb
    bpext perfctr_llc mwaitx cpb hw_pstate mba irperf amd_ppin overflow_recov succor smca"""
_HOST_ONLY = frozenset(f"{_XEON_HOST} {_AMD_HOST}".split())
_EVERY_INTEL = "ss vmx arat ssbd ibrs ibpb stibp md_clear"


def _processor(vendor: str, model: str, *flags: str) -> Json:
    listed = " ".join(dict.fromkeys(" ".join(flags).split()))
    return {"cpu_vendor": vendor, "cpu_model": model, "cpu_flags": listed}


EPYC = _processor(
    AMD,
    "AMD EPYC 7302 16-Core Processor",
    _ROME,
    "x2apic cmp_legacy svm topoext perfctr_core ssbd ibrs ibpb stibp arat npt lbrv nrip_save",
    _AMD_HOST,
)
XEON = _processor(
    INTEL,
    "Intel(R) Xeon(R) Gold 6230 CPU @ 2.10GHz",
    _SKYLAKE,
    _EVERY_INTEL,
    "tsc_adjust xsaves avx512_vnni flush_l1d arch_capabilities",
    _XEON_HOST,
)
BROADWELL_XEON = _processor(
    INTEL,
    "Intel(R) Xeon(R) CPU E5-2620 v4 @ 2.10GHz",
    _BROADWELL,
    _EVERY_INTEL,
    "pdpe1gb tsc_adjust flush_l1d",
    _OLD_XEON_HOST,
    _MONITORING,
)
OLD_XEON = _processor(
    INTEL,
    "Intel(R) Xeon(R) CPU E5-2670 0 @ 2.60GHz",
    _SANDY_BRIDGE,
    _EVERY_INTEL,
    "pdpe1gb pcid flush_l1d",
    _OLD_XEON_HOST,
)
ATOM = _processor(
    INTEL,
    "Intel(R) Atom(TM) CPU C3758 @ 2.20GHz",
    _WESTMERE,
    _EVERY_INTEL,
    """pdpe1gb rdtscp x2apic movbe tsc_deadline_timer xsave rdrand 3dnowprefetch fsgsbase tsc_adjust
    smep erms rdseed smap clflushopt sha_ni xsaveopt xsavec xgetbv1 xsaves arch_capabilities""",
    _INTEL_HOST,
    "art sdbg cpuid_fault ept_ad intel_pt rdt_a pln pts",
)

MODELS: dict[str, tuple[str | None, str]] = {
    "kvm64": (None, ""),
    "qemu64": (None, ""),
    "x86-64-v2": (None, _V2),
    "x86-64-v2-AES": (None, f"{_V2} aes"),
    "x86-64-v3": (None, _V3),
    "x86-64-v4": (None, _V4),
    "Nehalem": (INTEL, _V2),
    "Westmere": (INTEL, _WESTMERE),
    "SandyBridge": (INTEL, _SANDY_BRIDGE),
    "Haswell-noTSX": (INTEL, _HASWELL),
    "Broadwell-noTSX": (INTEL, _BROADWELL),
    "Skylake-Server": (INTEL, _SKYLAKE),
    "Cascadelake-Server": (INTEL, f"{_SKYLAKE} avx512_vnni"),
    "EPYC": (AMD, _ZEN),
    "EPYC-Rome": (AMD, _ROME),
}
"""Each model's vendor, and the flags that it needs of the host."""


def guest_visible(flags: str) -> frozenset[str]:
    """Pick from a host's flags those that a VM with `cpu: host` gets."""
    return frozenset(flags.split()) - _HOST_ONLY
