"""Topologies, the tensors that live on their meshes, and where fragments come from."""

from __future__ import annotations

from plait.dialects.sdy import Mesh, Sharding
from plait.dialects.sdy.meshes import quoted
from plait.errors import PlaitError
from plait.ir import TensorType, Type
from plait.records import record


@record
class Topology:
    """Named meshes in pipeline order. Each has devices of its own."""

    meshes: tuple[tuple[str, Mesh], ...]

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.meshes]

    def mesh(self, name: str) -> Mesh:
        for known, mesh in self.meshes:
            if known == name:
                return mesh
        names = ", ".join(map(quoted, self.names))
        raise PlaitError(f"there is no mesh {quoted(name)}: the topology has {names}")

    def __str__(self) -> str:
        return "<" + ", ".join(f"<{quoted(name)} : {mesh}>" for name, mesh in self.meshes) + ">"


@record
class MeshTensorType(Type):
    """A tensor on one mesh of the topology. With no sharding, each device has all of it."""

    mesh: str
    tensor: TensorType
    sharding: Sharding | None = None
    memory_kind: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def plain(self) -> TensorType:
        return self.tensor

    @property
    def tiling(self) -> Sharding | None:
        """How it is split while it passes between fragments, where partial sums are finished."""
        if self.sharding is None or not self.sharding.is_split:
            return None
        return Sharding.of(self.sharding.mesh, self.sharding.axes_by_dim)

    def __str__(self) -> str:
        parts = [quoted(self.mesh), str(self.tensor)]
        if self.sharding is not None:
            parts.append(f"sharding={self.sharding}")
        if self.memory_kind is not None:
            parts.append(f"memory_kind={quoted(self.memory_kind)}")
        return f"!mpmd.mesh_tensor<{', '.join(parts)}>"


@record
class Origin:
    """The name that a user gave a computation. Its backward pass has been transposed once."""

    name: str
    transposes: int = 0

    def __str__(self) -> str:
        return quoted(self.name) + (f"({self.transposes})" if self.transposes else "")
