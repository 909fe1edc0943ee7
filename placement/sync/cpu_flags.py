"""Linux's CPU flags as standard traits."""

from collections.abc import Iterable

from placement.ledger.vocabulary import STANDARD, Kind

_SPELLED_OTHERWISE = {
    "aes": ["AESNI"],
    "bmi1": ["BMI"],
    "fma": ["FMA3"],
    "md_clear": ["INTEL_MD_CLEAR"],
    "pclmulqdq": ["CLMUL"],
    "pni": ["SSE3"],
    "rtm": ["TSX"],
    "sev": ["AMD_SEV"],
    "sev_es": ["AMD_SEV_ES"],
    "sev_snp": ["AMD_SEV_SNP"],
    "sha_ni": ["SHA"],
    "svm": ["SVM", "AMD_SVM"],
    "vmx": ["VMX", "INTEL_VMX"],
}


def cpu_traits(flags: Iterable[str]) -> set[str]:
    names = {
        f"HW_CPU_X86_{name}"
        for flag in flags
        for name in _SPELLED_OTHERWISE.get(flag, [flag.upper().replace("_", "")])
    }
    return {name for name in names if name in STANDARD[Kind.TRAIT]}
