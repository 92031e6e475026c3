"""`#stablehlo.replica_group_mesh_axes`: replica groups that name a mesh and some of its axes."""

from __future__ import annotations

from plait.dialects.sdy import Axis, AxisGroups, Mesh
from plait.dialects.sdy.checks import check_mesh
from plait.ir import Dense
from plait.text.attribute_printer import listed, string_text, symbol_text
from plait.text.attribute_reader import AttributeReader
from plait.text.sdy_attributes import find_mesh, read_mesh


def read_axis_groups(reader: AttributeReader) -> AxisGroups:
    """`<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x">]>`."""
    reader.expect("<", "mesh", "=")
    mesh = _read_any_mesh(reader)
    reader.expect(",", "axes", "=")
    axes = reader.bracketed("[", lambda: _read_axis(reader, mesh))
    reader.expect(">")
    return AxisGroups(mesh, tuple(axes))


def _read_any_mesh(reader: AttributeReader) -> Mesh:
    if reader.accept("#sdy.mesh"):
        return read_mesh(reader)
    if reader.accept("#stablehlo.mesh"):
        return _read_inline_mesh(reader)
    start, name = reader.position, reader.symbol()
    if (mesh := find_mesh(reader, name)) is None:
        raise reader.error(f"there is no mesh {symbol_text(name)}", start)
    return mesh


def _read_inline_mesh(reader: AttributeReader) -> Mesh:
    """`<axes = [<name = "x", size = 2>], device_ids = dense<[1, 0]> : tensor<2xi64>>`."""

    def axis() -> tuple[str, int]:
        reader.accept("#stablehlo.mesh_axis")
        reader.expect("<", "name", "=")
        name = reader.string()
        reader.expect(",", "size", "=")
        size = reader.integer()
        reader.expect(">")
        return name, size

    reader.expect("<", "axes", "=")
    shape = tuple(reader.bracketed("[", axis))
    mesh = Mesh(shape, _read_device_ids(reader) if reader.accept(",") else ())
    reader.expect(">")
    check_mesh(mesh)
    return mesh


def _read_device_ids(reader: AttributeReader) -> tuple[int, ...]:
    reader.expect("device_ids", "=")
    start, ids = reader.position, reader.attribute()
    is_list = isinstance(ids, Dense) and ids.type.rank == 1 and ids.type.element.is_integer
    if not is_list or (ids.is_splat and ids.type.size > 1):
        raise reader.error("device_ids must be a list of different integers", start)
    return tuple(ids.array.tolist())


def _read_axis(reader: AttributeReader, mesh: Mesh) -> Axis:
    """`#stablehlo.axis_ref<name = "x", sub_axis_info = (2)4>`."""
    reader.expect("#stablehlo.axis_ref", "<", "name", "=")
    name = reader.string()
    if reader.accept(">"):
        return mesh.axis(name)
    reader.expect(",", "sub_axis_info", "=", "(")
    pre_size = reader.integer()
    reader.expect(")")
    size = reader.integer()
    reader.expect(">")
    return mesh.sub_axis(name, pre_size, size)


def axis_groups_text(groups: AxisGroups) -> str:
    mesh, axes = _mesh_text(groups.mesh), listed(map(_axis_text, groups.axes))
    return f"#stablehlo.replica_group_mesh_axes<mesh = {mesh}, axes = [{axes}]>"


def _mesh_text(mesh: Mesh) -> str:
    if mesh.name:
        return symbol_text(mesh.name)
    axes = listed(f"<name = {string_text(name)}, size = {size}>" for name, size in mesh.shape)
    ids = list(mesh.device_ids)
    order = f", device_ids=dense<{ids}> : tensor<{len(ids)}xi64>" if ids else ""
    return f"#stablehlo.mesh<axes=[{axes}]{order}>"


def _axis_text(axis: Axis) -> str:
    part = "" if axis.is_whole else f", sub_axis_info = ({axis.pre_size}){axis.size}"
    return f"#stablehlo.axis_ref<name = {string_text(axis.name)}{part}>"
