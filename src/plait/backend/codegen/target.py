"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os

import llvmlite.binding as llvm

from plait.errors import PlaitValueError
from plait.records import record

# What PLAIT_CPU may name: the x86-64 levels, with the features that plait asks about.
_LEVELS = {
    "avx512": ("x86-64-v4", "avx avx2 fma f16c avx512f avx512bw avx512dq avx512vl"),
    "avx2": ("x86-64-v3", "avx avx2 fma f16c"),
    "sse": ("x86-64-v2", ""),
}


@record
class Target:
    triple: str
    cpu: str
    features: frozenset[str]
    missing: frozenset[str] = frozenset()  # What `cpu` implies, but this one lacks.

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 32 if self.features & {"avx512f", "neon"} else 16

    @property
    def writes_past_caches(self) -> bool:
        """Whether non-temporal stores pay. They do on AMD's Zen, and did not on a Xeon."""
        return self.cpu.startswith("znver")

    @property
    def feature_text(self) -> str:
        switches = [f"+{f}" for f in self.features] + [f"-{f}" for f in self.missing]
        return ",".join(sorted(switches))

    @property
    def identity(self) -> str:
        """A text that is equal for two targets if they run the same machine code."""
        return f"{self.triple} {self.cpu} {self.feature_text}"


def host_target() -> Target:
    """This machine's processor, or the older kind that PLAIT_CPU names."""
    return _host_target(os.environ.get("PLAIT_CPU", ""))


@functools.cache
def _host_target(level: str) -> Target:
    triple, switches = llvm.get_process_triple(), llvm.get_host_cpu_features()
    features = frozenset(name for name, present in switches.items() if present)
    if not level:
        return Target(triple, llvm.get_host_cpu_name(), features, frozenset(switches) - features)
    if level not in _LEVELS:
        raise PlaitValueError(f"PLAIT_CPU must be one of {', '.join(_LEVELS)}, not {level!r}")
    cpu, needed = _LEVELS[level]
    if not triple.startswith("x86_64") or not features.issuperset(needed.split()):
        raise PlaitValueError(f"PLAIT_CPU is {level!r}, which this processor cannot run")
    return Target(triple, cpu, frozenset(needed.split()))


def target_machine(target: Target) -> llvm.TargetMachine:
    """A new one, since it serves one thread at a time."""
    _initialise_llvm()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.feature_text, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _initialise_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
