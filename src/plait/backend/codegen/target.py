"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os
from dataclasses import field, replace

import llvmlite.binding as llvm

from plait.backend.costs import AVX2, AVX512, NEON, SSE, CpuCostModel
from plait.errors import PlaitValueError
from plait.records import record
from plait.system import cache_bytes

# What PLAIT_CPU may name: the x86-64 levels, with the features that plait asks about.
_LEVELS = {
    "avx512": ("x86-64-v4", "avx avx2 fma f16c avx512f avx512bw avx512dq avx512vl"),
    "avx2": ("x86-64-v3", "avx avx2 fma f16c"),
    "sse": ("x86-64-v2", ""),
}


@record
class Processor:
    """A CPU or a GPU, as LLVM names it."""

    triple: str
    cpu: str
    features: frozenset[str]
    missing: frozenset[str] = frozenset()  # What `cpu` implies, but this one lacks.

    @property
    def feature_text(self) -> str:
        switches = [f"+{f}" for f in self.features] + [f"-{f}" for f in self.missing]
        return ",".join(sorted(switches))

    @property
    def identity(self) -> str:
        """A text that is equal for two targets if they run the same machine code."""
        return f"{self.triple} {self.cpu} {self.feature_text}"


@record
class Target(Processor):
    """A CPU, with its cost model."""

    costs: CpuCostModel = field(kw_only=True)

    @property
    def vector_bytes(self) -> int:
        return self.costs.vector_bytes

    @property
    def writes_past_caches(self) -> bool:
        """Whether non-temporal stores pay. They do on AMD's Zen, and did not on a Xeon."""
        return self.cpu.startswith("znver")


def x86_target(level: str) -> Target:
    """The x86-64 level `avx512`, `avx2` or `sse`, with typical caches: the same on every host."""
    cpu, needed = _LEVELS[level]
    features = frozenset(needed.split())
    return Target("x86_64-unknown-linux-gnu", cpu, features, costs=_cost_model(features))


def _cost_model(features: frozenset[str]) -> CpuCostModel:
    known = {"avx512f": AVX512, "avx2": AVX2, "neon": NEON}
    return next((costs for feature, costs in known.items() if feature in features), SSE)


def host_target() -> Target:
    """This machine's processor, or the older kind that PLAIT_CPU names, with this one's caches."""
    return _host_target(os.environ.get("PLAIT_CPU", ""))


@functools.cache
def _host_target(level: str) -> Target:
    triple, switches = llvm.get_process_triple(), llvm.get_host_cpu_features()
    features = frozenset(name for name, present in switches.items() if present)
    if not level:
        name, missing = llvm.get_host_cpu_name(), frozenset(switches) - features
        target = Target(triple, name, features, missing, costs=_cost_model(features))
    elif level not in _LEVELS:
        raise PlaitValueError(f"PLAIT_CPU must be one of {', '.join(_LEVELS)}, not {level!r}")
    else:
        target = x86_target(level)
        if not triple.startswith("x86_64") or not features >= target.features:
            raise PlaitValueError(f"PLAIT_CPU is {level!r}, which this processor cannot run")
    costs = replace(target.costs, l2_bytes=cache_bytes(2), l3_bytes=cache_bytes(3))
    return replace(target, triple=triple, costs=costs)


def target_machine(target: Processor) -> llvm.TargetMachine:
    """LLVM's code generator for a processor. Each is new, since it serves one thread at a time."""
    _initialise_llvm()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.feature_text, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _initialise_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
