"""The syntax of the mpmd dialect's ops, types and attributes."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any

from plait.dialects import func, mpmd
from plait.dialects.mpmd import MeshTensorType, Origin, Topology
from plait.dialects.mpmd.verifier import verify_pipelines
from plait.dialects.sdy import Mesh, PerValue, Sharding
from plait.errors import PlaitError
from plait.ir import Attributes, Op, Opaque, SymbolRef, TensorType
from plait.text.attribute_printer import listed, optional_attributes_text, string_text, symbol_text
from plait.text.attribute_reader import AttributeReader
from plait.text.op_reader import Reader
from plait.text.printer import Printer
from plait.text.scanner import SPACE, Scanner
from plait.text.sdy_attributes import find_mesh, read_mesh, read_sharding
from plait.text.syntax import Dialect, OpSyntax, Parts, syntax_of

_BOUNDARIES = ("in_shardings", "out_shardings")
_MESH_NAME = re.compile(r"(?:#sdy\.sharding)?<\s*@([\w$.]+)")
_REDUCTION = re.compile(r"#mpmd\.reduction<\s*(\w+)\s*>")

# Types and attributes.


def _read_topology(reader: Scanner) -> Topology:
    def named_mesh() -> tuple[str, Mesh]:
        reader.accept("#mpmd.named_mesh")
        reader.expect("<")
        name = reader.string()
        reader.expect(":")
        reader.accept("#sdy.mesh")
        mesh = read_mesh(reader)
        reader.expect(">")
        return name, mesh

    return Topology(tuple(reader.bracketed("<", named_mesh)))


def _read_mesh_tensor(reader: AttributeReader) -> MeshTensorType:
    reader.expect("<")
    mesh = reader.string()
    reader.expect(",")
    start, tensor = reader.position, reader.type()
    if not isinstance(tensor, TensorType):
        raise reader.error(f"a mesh tensor holds a tensor, not {tensor}", start)
    sharding = _option(reader, "sharding", lambda: _read_sharding_on(reader, mesh))
    memory_kind = _option(reader, "memory_kind", reader.string)
    reader.expect(">")
    return MeshTensorType(mesh, tensor, sharding, memory_kind)


def _read_sharding_on(reader: AttributeReader, mesh: str) -> Sharding:
    """Where it names an `@mesh` that is not defined, the topology's mesh stands in."""
    named = _MESH_NAME.match(reader.text, reader.position)
    if named is None or find_mesh(reader, named[1]) is not None:
        return read_sharding(reader)
    layouts = reader.notes.setdefault("mpmd", {})
    if mesh not in layouts:
        layouts[mesh] = _layout(reader.text, mesh)
    return read_sharding(reader, layouts[mesh])


def _layout(text: str, name: str) -> Mesh | None:
    """The mesh of this name in any topology, before or after the place being read."""
    entry = rf"<{SPACE}{re.escape(string_text(name))}{SPACE}:{SPACE}(?:#sdy\.mesh)?(?=<)"
    scanner, meshes = Scanner(text, ""), []
    for found in re.finditer(entry, text):
        scanner.advance_to(found.end())
        with contextlib.suppress(PlaitError):  # It is reported when the reader gets there.
            meshes.append(read_mesh(scanner))
    return max(meshes, key=lambda mesh: len(mesh.shape), default=None)


def _option(reader: Scanner, keyword: str, read: Callable[[], Any]) -> Any:
    """Read `, keyword=value` if it is here, or give None."""
    resume = reader.token_end
    if reader.accept(",") and reader.accept(keyword):
        reader.expect("=")
        return read()
    reader.advance_to(resume)
    return None


def _read_origin(reader: Scanner) -> Origin:
    """`"name"`, or `"name"(1)` for its backward pass."""
    name, transposes = reader.string(), 0
    if reader.accept("("):
        transposes = reader.integer()
        reader.expect(")")
    return Origin(name, transposes)


def _read_user_origin(reader: Scanner) -> Origin:
    reader.expect("<")
    origin = _read_origin(reader)
    reader.expect(">")
    return origin


# Ops with a region.


def _read_body(reader: Reader, attributes: dict[str, Any]) -> Parts:
    """`(%operands) {attributes} (%arguments) { ... }`."""
    operands = reader.bracketed("(", reader.value)
    attributes = reader.optional_attributes() | attributes
    return Parts(operands, attributes, None, [reader.region(reader.arguments())])


def _write_body(printer: Printer, op: Op, *written: str) -> str:
    (body,) = op.regions
    others = optional_attributes_text(op.attributes, without=written)
    head = f" ({printer.values(op.operands)}){others} {printer.arguments(body.arguments)}"
    return f"{head} {printer.region(body)}"


def _read_computation(reader: Reader) -> Parts:
    parts = _read_body(reader, {"origin": _read_user_origin(reader)})
    return parts._replace(types=reader.signature(parts.operands))


def _write_computation(printer: Printer, op: Op) -> str:
    return f"<{op['origin']}>{_write_body(printer, op, 'origin')}{printer.signature(op)}"


def _read_for(reader: Reader) -> Parts:
    parts = _read_body(reader, {})
    return parts._replace(types=reader.operand_types(parts.operands))


def _write_for(printer: Printer, op: Op) -> str | None:
    return _write_body(printer, op) + printer.operand_types(op.operands) if op.operands else None


# Fragments.


def _read_placement(reader: Reader) -> dict[str, Any]:
    """`<mesh="m", origin=["f"], stage=1, in_shardings=[...], out_shardings=[...]>`."""

    def shardings() -> PerValue:
        return PerValue(reader.bracketed("[", lambda: _read_sharding_on(reader, mesh)))

    reader.expect("<", "mesh", "=")
    mesh = reader.string()
    reader.expect(",", "origin", "=")
    origins = tuple(reader.bracketed("[", lambda: _read_origin(reader)))
    options = {"stage_id": _option(reader, "stage", reader.attribute)}
    options |= {name: _option(reader, name, shardings) for name in _BOUNDARIES}
    reader.expect(">")
    given = {name: value for name, value in options.items() if value is not None}
    return {"mesh_name": mesh, "origin": origins, **given}


def _placement_text(op: Op) -> str:
    return f"mesh={string_text(op['mesh_name'])}, origin=[{listed(op['origin'])}]"


def _read_fragment(reader: Reader) -> Parts:
    parts = _read_body(reader, _read_placement(reader))
    return parts._replace(types=reader.signature(parts.operands))


def _write_fragment(printer: Printer, op: Op) -> str:
    options = [_placement_text(op)]
    if "stage_id" in op.attributes:
        options.append(f"stage={op['stage_id']}")
    options += [f"{name}=[{listed(op[name])}]" for name in _BOUNDARIES if name in op.attributes]
    body = _write_body(printer, op, "mesh_name", "origin", "stage_id", *_BOUNDARIES)
    return f"<{listed(options)}>{body}{printer.signature(op)}"


def _read_fragment_call(reader: Reader) -> Parts:
    attributes = _read_placement(reader) | {"callee": SymbolRef(reader.symbol())}
    operands = reader.bracketed("(", reader.value)
    return Parts(operands, reader.optional_attributes() | attributes, reader.signature(operands))


def _decode_fragment_call(parts: Parts) -> Attributes:
    """In the IR a `callee` has the type of its call, and this function does not."""
    attributes = dict(parts.attributes)
    attributes["function"] = attributes.pop("callee", None)
    return attributes


def _write_fragment_call(printer: Printer, op: Op) -> str:
    call = f"{symbol_text(op['function'].name)}({printer.values(op.operands)})"
    others = optional_attributes_text(op.attributes, without=["mesh_name", "origin", "function"])
    return f"<{_placement_text(op)}> {call}{others}{printer.signature(op)}"


# Ops that leave values as they are, or combine them.


def _read_move(reader: Reader) -> Parts:
    """`{attributes} %operands : signature`, or one type for all."""
    attributes, operands = reader.optional_attributes(), reader.values()
    return Parts(operands, attributes, reader.shared_type(operands))


def _write_move(printer: Printer, op: Op) -> str:
    others = optional_attributes_text(op.attributes, without=["reduction"])
    types = printer.shared_type(op) if op.kind is mpmd.BROADCAST else printer.signature(op)
    return f"{others} {printer.values(op.operands)}{types}"


def _read_reduce(reader: Reader) -> Parts:
    reader.accept("#mpmd.reduction")
    reader.expect("<")
    reduction = Opaque(f"#mpmd.reduction<{reader.word()}>")
    reader.expect(">")
    parts = _read_move(reader)
    return parts._replace(attributes={**parts.attributes, "reduction": reduction})


def _decode_reduce(parts: Parts) -> Attributes:
    written = parts.attributes.get("reduction", Opaque("#mpmd.reduction<none>"))
    found = _REDUCTION.fullmatch(written.text) if isinstance(written, Opaque) else None
    return {**parts.attributes, "reduction": found and found[1].upper()}


def _write_reduce(printer: Printer, op: Op) -> str:
    return f"<{op['reduction'].lower()}>{_write_move(printer, op)}"


def _read_named_tensor(reader: Reader) -> Parts:
    operand = reader.value()
    reader.expect("name", "=")
    attributes = {"name": reader.string()} | reader.optional_attributes()
    return Parts([operand], attributes, reader.shared_type([operand]))


def _write_named_tensor(printer: Printer, op: Op) -> str:
    others = optional_attributes_text(op.attributes, without=["name"])
    name = string_text(op["name"])
    return f" {printer.values(op.operands)} name={name}{others}{printer.shared_type(op)}"


_MOVE = OpSyntax(_read_move, _write_move)

DIALECT = Dialect(
    mpmd.OPS,
    {
        mpmd.ASSIGN: _MOVE,
        mpmd.BROADCAST: _MOVE,
        mpmd.CALL: syntax_of(func.CALL),
        mpmd.FOR: OpSyntax(_read_for, _write_for, terminator="mpmd.return"),
        mpmd.FRAGMENT: OpSyntax(_read_fragment, _write_fragment, terminator="mpmd.return"),
        mpmd.FRAGMENT_CALL: OpSyntax(
            _read_fragment_call, _write_fragment_call, _decode_fragment_call
        ),
        mpmd.NAMED_COMPUTATION: OpSyntax(
            _read_computation, _write_computation, terminator="mpmd.return"
        ),
        mpmd.NAMED_TENSOR: OpSyntax(_read_named_tensor, _write_named_tensor),
        mpmd.REDUCE: OpSyntax(_read_reduce, _write_reduce, _decode_reduce),
        mpmd.TRANSFER: _MOVE,
        mpmd.UNASSIGN: _MOVE,
    },
    attribute_readers={"topology": _read_topology, "user_origin": _read_user_origin},
    attribute_writers={
        Origin: lambda origin: f"#mpmd.user_origin<{origin}>",
        Topology: lambda topology: f"#mpmd.topology{topology}",
    },
    type_readers={"mesh_tensor": _read_mesh_tensor},
    verify=verify_pipelines,
)
