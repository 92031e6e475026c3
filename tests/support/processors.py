"""Runs the code that is written for AVX-512 on a processor that has only AVX2."""

from dataclasses import replace

from plait.backend.codegen import compilation, target
from plait.backend.codegen.elements import intrinsics
from plait.backend.cpu import memory, vectors


def imitate_avx512(monkeypatch):
    """Lanes, masks, gathers and tiles are those of AVX-512, and LLVM splits its wide vectors.

    Only the few instructions that elements call by name give way to their portable forms.
    """
    assert memory.has_avx512 is vectors.has_avx512  # Both keep the original.
    host, machine = target.host_target(), target.target_machine
    wide = replace(target.x86_target("avx512"), triple=host.triple, cpu=host.cpu)
    monkeypatch.setenv("PLAIT_CPU", "avx512")
    monkeypatch.setattr(target, "_host_target", lambda level: wide)
    monkeypatch.setattr(compilation, "target_machine", lambda _: machine(host))
    monkeypatch.setattr(intrinsics, "has_avx512", lambda code: False)
