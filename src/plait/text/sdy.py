"""The syntax of the sdy dialect's ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from plait.dialects import sdy
from plait.dialects.sdy import Axes, AxisGroups, AxisMove, Mesh, PerValue, Sharding, ShardingRule
from plait.dialects.sdy.meshes import format_axes
from plait.dialects.sdy.verifier import verify_shardings
from plait.errors import PlaitError
from plait.ir import Attributes, Op, Opaque, Typed, Value, require
from plait.text.attribute_printer import listed, optional_attributes_text, string_text, symbol_text
from plait.text.op_reader import Reader
from plait.text.printer import Printer
from plait.text.replica_groups import axis_groups_text
from plait.text.scanner import Scanner
from plait.text.sdy_attributes import (
    read_axes,
    read_axes_by_dim,
    read_mesh,
    read_moves,
    read_named_mesh,
    read_per_value,
    read_reduction,
    read_rule,
    read_sharding,
    read_shardings,
)
from plait.text.stablehlo import CONSTANT_FORM
from plait.text.syntax import Dialect, OpSyntax, Parts

T = TypeVar("T")

# In the order of the numbers that the generic form gives them.
_DIRECTIONS = ("NONE", "FORWARD", "BACKWARD", "BOTH")
_REDUCTIONS = ("SUM", "MAX", "MIN")
_BOUNDARIES = ("in_shardings", "out_shardings")


def _finish(reader: Reader, operand: Value, attributes: dict[str, Any]) -> Parts:
    """Read the `{attributes} : type` that ends an op with one operand."""
    attributes = reader.optional_attributes() | attributes
    reader.operand_types([operand])
    return Parts([operand], attributes, None)


def _ending(printer: Printer, op: Op, *written: str) -> str:
    others = optional_attributes_text(op.attributes, without=written)
    return f"{others} : {printer.types(op.operands)}"


def _case(value: Any, cases: tuple[str, ...]) -> Any:
    """The name of an enumeration's case, which the generic form gives as a number."""
    is_number = isinstance(value, Typed) and value.value in range(len(cases))
    return cases[int(value.value)] if is_number else value


def _inside(value: Any, mnemonic: str, read: Callable[[Scanner], T]) -> T:
    """Read an attribute of the form `#sdy<mnemonic...>`, which was kept as text until now."""
    if not isinstance(value, Opaque):
        raise PlaitError(f"it needs an attribute of the form #sdy<{mnemonic}...>")
    scanner = Scanner(value.text, "")
    try:
        scanner.expect("#sdy", "<", mnemonic)
        result = read(scanner)
        scanner.expect(">")
    except PlaitError as error:
        raise PlaitError(error.message) from None
    return result


# Meshes.


def _read_mesh(reader: Reader) -> Parts:
    mesh = read_named_mesh(reader)
    return Parts((), reader.optional_attributes() | {"sym_name": mesh.name, "mesh": mesh}, ())


def _decode_mesh(parts: Parts) -> Attributes:
    match parts.attributes:
        case {"sym_name": str(name), "mesh": Mesh() as mesh}:
            return {**parts.attributes, "mesh": mesh.named(name)}
    return parts.attributes


def _write_mesh(printer: Printer, op: Op) -> str:
    others = optional_attributes_text(op.attributes, without=["sym_name", "mesh"])
    return f" {symbol_text(op['sym_name'])} = {op['mesh']}{others}"


# Ops with one operand.


def _read_sharded(reader: Reader) -> Parts:
    return _finish(reader, reader.value(), {"sharding": read_sharding(reader)})


def _write_sharded(printer: Printer, op: Op) -> str:
    return f" {printer.values(op.operands)} {op['sharding']}{_ending(printer, op, 'sharding')}"


def _keyword_form(name: str, read_value: Callable[[Reader], Any], **options: Any) -> OpSyntax:
    """`%operand name=value : type`, where the op's type rule says if the keyword is optional."""

    def read(reader: Reader) -> Parts:
        operand, attributes = reader.value(), {}
        if reader.accept(name):
            reader.expect("=")
            attributes[name] = read_value(reader)
        return _finish(reader, operand, attributes)

    def write(printer: Printer, op: Op) -> str:
        keyword = f" {name}={op[name]}" if name in op.attributes else ""
        return f" {printer.values(op.operands)}{keyword}{_ending(printer, op, name)}"

    return OpSyntax(read, write, **options)


def _decode_barrier(parts: Parts) -> Attributes:
    direction = _case(parts.attributes.get("allowed_direction"), _DIRECTIONS)
    return {**parts.attributes, "allowed_direction": direction}


# Computations.


def _read_computation(reader: Reader) -> Parts:
    attributes: dict[str, Any] = {}
    if reader.accept("<"):
        attributes["name"] = reader.string()
        reader.expect(">")
    operands = reader.bracketed("(", reader.value)
    for name in _BOUNDARIES:
        if reader.accept(name):
            reader.expect("=")
            attributes[name] = read_shardings(reader)
    if reader.accept("manual_axes"):
        reader.expect("=")
        attributes["manual_axes"] = Opaque(f"#sdy<manual_axes{reader.balanced()}>")
    body = reader.region(reader.arguments())
    attributes = reader.optional_attributes() | attributes
    return Parts(operands, attributes, reader.signature(operands), [body])


def _decode_computation(parts: Parts) -> Attributes:
    attributes = dict(parts.attributes)
    for name in _BOUNDARIES:
        is_valid = isinstance(attributes.get(name, PerValue()), PerValue)
        require(is_valid, f"{name} must be #sdy.sharding_per_value")
    if "manual_axes" in attributes:
        names = _inside(
            attributes["manual_axes"], "manual_axes", lambda s: s.bracketed("{", s.string)
        )
        attributes["manual_axes"] = tuple(names)
    return attributes


def _write_computation(printer: Printer, op: Op) -> str:
    is_manual, (body,) = op.kind is sdy.MANUAL_COMPUTATION, op.regions
    text = "" if is_manual else f"<{string_text(op['name'])}>"
    text += f"({printer.values(op.operands)})"
    text += "".join(
        f" {name}=[{listed(op[name])}]" for name in _BOUNDARIES if name in op.attributes
    )
    if is_manual:
        text += f" manual_axes={{{listed(map(string_text, op['manual_axes']))}}}"
    text += f" {printer.arguments(body.arguments)} {printer.region(body)}"
    written = (*_BOUNDARIES, "manual_axes" if is_manual else "name")
    return text + optional_attributes_text(op.attributes, without=written) + printer.signature(op)


# Collectives.


class _AxesForm(NamedTuple):
    """One way to write a collective's axes. They are read last, since they need the mesh."""

    mnemonic: str
    read: Callable[[Scanner, Mesh], Any]
    write: Callable[[Any], str]


def _by_dim_text(by_dim: tuple[Axes, ...]) -> str:
    return f"[{listed(map(format_axes, by_dim))}]"


def _moves_text(moves: tuple[AxisMove, ...]) -> str:
    return f"[{listed(f'{format_axes(axes)}: {source}->{to}' for axes, source, to in moves)}]"


_LIST = _AxesForm("axis_ref_list", read_axes, format_axes)
_BY_DIM = _AxesForm("list_of_axis_ref_lists", read_axes_by_dim, _by_dim_text)
_MOVES = _AxesForm("all_to_all_param_list", read_moves, _moves_text)


def _collective_form(name: str, form: _AxesForm) -> OpSyntax:
    """`max {"x"} %operand out_sharding=<...> : type`."""

    def read(reader: Reader) -> Parts:
        attributes: dict[str, Any] = {"reduction_op": read_reduction(reader)}
        if not reader.peek(("[", "{")):
            raise reader.expected("a list of axes")
        attributes[name] = Opaque(f"#sdy<{form.mnemonic}{reader.balanced()}>")
        operand = reader.value()
        reader.expect("out_sharding", "=")
        attributes["out_sharding"] = read_sharding(reader)
        return _finish(reader, operand, attributes)

    def decode(parts: Parts) -> Attributes:
        attributes = dict(parts.attributes)
        target = attributes.get("out_sharding")
        if not isinstance(target, Sharding):
            raise PlaitError("it needs the attribute out_sharding")
        attributes[name] = _inside(
            attributes.get(name), form.mnemonic, lambda scanner: form.read(scanner, target.mesh)
        )
        reduction = _case(attributes.pop("reduction_op", "SUM"), _REDUCTIONS)
        require(reduction in _REDUCTIONS, "reduction_op must be sum, max or min")
        return attributes if reduction == "SUM" else attributes | {"reduction_op": reduction}

    def write(printer: Printer, op: Op) -> str:
        reduction = f" {op['reduction_op'].lower()}" if "reduction_op" in op.attributes else ""
        text = f"{form.write(op[name])} {printer.values(op.operands)}"
        ending = _ending(printer, op, name, "reduction_op", "out_sharding")
        return f"{reduction} {text} out_sharding={op['out_sharding']}{ending}"

    return OpSyntax(read, write, decode)


def _read_plain(reader: Reader) -> Parts:
    return _finish(reader, reader.value(), {})


def _write_plain(printer: Printer, op: Op) -> str:
    return f" {printer.values(op.operands)}{_ending(printer, op)}"


_COMPUTATION = OpSyntax(
    _read_computation, _write_computation, _decode_computation, terminator="sdy.return"
)

DIALECT = Dialect(
    sdy.OPS,
    {
        sdy.ALL_GATHER: _collective_form("gathering_axes", _BY_DIM),
        sdy.ALL_REDUCE: _collective_form("reduction_axes", _LIST),
        sdy.ALL_SLICE: _collective_form("slicing_axes", _BY_DIM),
        sdy.ALL_TO_ALL: _collective_form("params", _MOVES),
        sdy.COLLECTIVE_PERMUTE: _keyword_form("out_sharding", read_sharding),
        sdy.CONSTANT: CONSTANT_FORM,
        sdy.DATA_FLOW_EDGE: _keyword_form("sharding", read_sharding),
        sdy.FUNC_DATA_FLOW_EDGE: OpSyntax(_read_plain, _write_plain),
        sdy.MANUAL_COMPUTATION: _COMPUTATION,
        sdy.MESH: OpSyntax(_read_mesh, _write_mesh, _decode_mesh, is_symbol=True),
        sdy.NAMED_COMPUTATION: _COMPUTATION,
        sdy.PROPAGATION_BARRIER: _keyword_form(
            "allowed_direction", Reader.word, decode=_decode_barrier
        ),
        sdy.REDUCE_SCATTER: _collective_form("reduce_scatter_axes", _BY_DIM),
        sdy.REPLICATED_TO_UNREDUCED: _collective_form("axes", _LIST),
        sdy.RESHARD: OpSyntax(_read_sharded, _write_sharded),
        sdy.SHARDED_TO_UNREDUCED: _collective_form("axes", _BY_DIM),
        sdy.SHARDING_CONSTRAINT: OpSyntax(_read_sharded, _write_sharded),
        sdy.SHARDING_GROUP: _keyword_form("group_id", Reader.integer),
    },
    attribute_readers={
        "mesh": read_mesh,
        "op_sharding_rule": read_rule,
        "sharding": read_sharding,
        "sharding_per_value": read_per_value,
    },
    attribute_writers={
        AxisGroups: axis_groups_text,
        Mesh: lambda mesh: f"#sdy.mesh{mesh}",
        PerValue: lambda shardings: f"#sdy.sharding_per_value<[{listed(shardings)}]>",
        Sharding: lambda sharding: f"#sdy.sharding{sharding}",
        ShardingRule: lambda rule: f"#sdy.op_sharding_rule<{rule}>",
    },
    verify=verify_shardings,
)
