"""The pretty forms of StableHLO's ops. An op that is not here has only the generic form."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.linear_algebra import DOT_DIMENSIONS
from plait.dialects.stablehlo.shapes import SLICE_BOUNDS
from plait.ir import (
    TOKEN,
    Builder,
    Dense,
    Op,
    Opaque,
    Region,
    TensorType,
    Trait,
    TupleType,
    Type,
    Value,
)
from plait.text import hlo_attributes
from plait.text.attribute_printer import attribute_text, listed, string_text, symbol_text
from plait.text.attribute_reader import AttributeReader
from plait.text.hlo_attributes import ALGORITHM, Structure, layouts_text, plain_text, read_layouts
from plait.text.hlo_forms import (
    OPERANDS,
    SHARED_TYPE,
    Head,
    Types,
    clause_value,
    clauses,
    form,
    other_attributes,
    syntax_table,
)
from plait.text.op_reader import Argument, Reader, new_argument
from plait.text.printer import Printer
from plait.text.syntax import Dialect, OpSyntax, Parts

_Read = tuple[Sequence[Value], dict[str, Any]]

_FLOAT_FORMAT = re.compile(r"e(\d{1,9})m(\d{1,9})\b", re.ASCII)
_WINDOW_KEYWORDS = {
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "reverse": "window_reversal",
}

# Types that are written in short.


def _read_select_types(reader: Reader, operands: Sequence[Value]) -> Sequence[Type]:
    """`: condition, result`, or a whole signature."""
    reader.expect(":")
    if reader.peek("("):
        return reader.checked_function_type(operands)
    start, condition = reader.position, reader.type()
    reader.expect(",")
    result = reader.type()
    reader.check_types(operands, [condition, result, result], start)
    return [result]


def _write_select_types(printer: Printer, op: Op) -> str:
    condition, x, y = op.operands
    if x.type == y.type == op.result.type:
        return printer.operand_types([condition, x])
    return printer.signature(op)


def _read_complex_types(reader: Reader, operands: Sequence[Value]) -> Sequence[Type]:
    reader.expect(":")
    if reader.peek("("):
        return reader.checked_function_type(operands)
    start, result = reader.position, reader.type()
    reader.check_types(operands, [_real_part(result)] * 2, start)
    return [result]


def _write_complex_types(printer: Printer, op: Op) -> str:
    if all(part.type == _real_part(op.result.type) for part in op.operands):
        return printer.operand_types(op.results)
    return printer.signature(op)


def _real_part(type: Type) -> Type:
    return type.with_element(type.element.real) if isinstance(type, TensorType) else type


def _read_tuple_type(reader: Reader, operands: Sequence[Value]) -> Sequence[Type]:
    reader.expect(":")
    start, result = reader.position, reader.type()
    if isinstance(result, TupleType):
        reader.check_types(operands, result.members, start)
    return [result]


_SELECT_TYPES = Types(_read_select_types, _write_select_types)
_COMPLEX_TYPES = Types(_read_complex_types, _write_complex_types)
_TUPLE_TYPE = Types(_read_tuple_type, lambda printer, op: printer.operand_types(op.results))

# Heads with a syntax of their own.


def _read_compare(reader: Reader) -> _Read:
    attributes = {"comparison_direction": reader.word()}
    reader.expect(",")
    operands = reader.values()
    if reader.accept(","):
        attributes["compare_type"] = reader.word()
    return operands, attributes


def _write_compare(printer: Printer, op: Op) -> str:
    how = f", {op['compare_type']}" if "compare_type" in op.attributes else ""
    return f"{op['comparison_direction']}, {printer.values(op.operands)}{how}"


def _read_slice(reader: Reader) -> _Read:
    def bounds() -> tuple[int, int, int]:
        start = reader.integer()
        reader.expect(":")
        return start, reader.integer(), reader.integer() if reader.accept(":") else 1

    operand, ranges = reader.value(), reader.bracketed("[", bounds)
    return [operand], {name: tuple([r[i] for r in ranges]) for i, name in enumerate(SLICE_BOUNDS)}


def _write_slice(printer: Printer, op: Op) -> str:
    ranges = [
        f"{start}:{limit}" if stride == 1 else f"{start}:{limit}:{stride}"
        for start, limit, stride in zip(*[op[name] for name in SLICE_BOUNDS], strict=True)
    ]
    return f"{printer.values(op.operands)} [{listed(ranges)}]"


def _read_tuple_element(reader: Reader) -> _Read:
    operand = reader.value()
    reader.expect("[")
    index = reader.integer()
    reader.expect("]")
    return [operand], {"index": index}


def _write_tuple_element(printer: Printer, op: Op) -> str:
    return f"{printer.values(op.operands)}[{op['index']}]"


def _read_float_format(reader: Reader) -> _Read:
    operand = reader.value()
    reader.expect(",", "format", "=")
    bits = reader.match(_FLOAT_FORMAT, "a format such as e5m10")
    return [operand], {"exponent_bits": int(bits[1]), "mantissa_bits": int(bits[2])}


def _write_float_format(printer: Printer, op: Op) -> str:
    return f"{printer.values(op.operands)}, format = e{op['exponent_bits']}m{op['mantissa_bits']}"


def _read_custom_call(reader: Reader) -> _Read:
    target = reader.symbol()
    return reader.bracketed("(", reader.value), {"call_target_name": target}


def _write_custom_call(printer: Printer, op: Op) -> str:
    return f"{symbol_text(op['call_target_name'])}({printer.values(op.operands)})"


def _read_dot(reader: Reader) -> _Read:
    operands = reader.values()
    attributes: dict[str, Any] = {}
    while reader.accept(","):
        start, keyword = reader.position, reader.word()
        reader.expect("=")
        if keyword in ("batching_dims", "contracting_dims"):
            role = keyword.removesuffix("_dims")
            attributes[f"lhs_{role}_dimensions"] = reader.integers()
            reader.expect("x")
            attributes[f"rhs_{role}_dimensions"] = reader.integers()
        elif keyword == "precision":
            attributes["precision_config"] = clause_value(reader)
        elif keyword == "algorithm" and reader.peek("<"):
            attributes["algorithm"] = Opaque(ALGORITHM + reader.balanced())
        else:
            raise reader.error(f"a dot has no clause {keyword!r}", start)
    return operands, attributes


def _read_dot_general(reader: Reader) -> _Read:
    operands, attributes = _read_dot(reader)
    return operands, {"lhs_batching_dimensions": (), "rhs_batching_dimensions": ()} | attributes


def _write_dot(printer: Printer, op: Op) -> str:
    texts = [printer.values(op.operands)]
    if op.kind is hlo.DOT_GENERAL:
        x_batch, y_batch, x_summed, y_summed = [plain_text(op[name]) for name in DOT_DIMENSIONS]
        if op["lhs_batching_dimensions"]:
            texts.append(f"batching_dims = {x_batch} x {y_batch}")
        texts.append(f"contracting_dims = {x_summed} x {y_summed}")
    if precisions := op.attributes.get("precision_config"):
        texts.append(f"precision = [{listed(precisions)}]")
    if op.kind is hlo.DOT_GENERAL and "algorithm" in op.attributes:
        texts.append(f"algorithm = {attribute_text(op['algorithm']).removeprefix(ALGORITHM)}")
    return listed(texts)


def _read_convolution(reader: Reader) -> _Read:
    def window_entry() -> tuple[str, Any]:
        start, keyword = reader.position, reader.word()
        if keyword not in _WINDOW_KEYWORDS:
            raise reader.error(f"a window has only {listed(_WINDOW_KEYWORDS)}", start)
        reader.expect("=")
        return _WINDOW_KEYWORDS[keyword], clause_value(reader)

    operands = reader.bracketed("(", reader.value)
    reader.expect("dim_numbers", "=")
    layouts = read_layouts(reader)
    reader.expect(",", "window", "=")
    return operands, layouts | dict(reader.bracketed("{", window_entry))


def _write_convolution(printer: Printer, op: Op) -> str:
    given = hlo_attributes.written(op)
    window = [
        f"{key} = {plain_text(op[name])}"
        for key, name in _WINDOW_KEYWORDS.items()
        if given.get(name)
    ]
    layouts = layouts_text(op.attributes)
    return f"({printer.values(op.operands)}) dim_numbers = {layouts}, window = {{{listed(window)}}}"


_COMPARE = Head(_read_compare, _write_compare, ("comparison_direction", "compare_type"))
_SLICE = Head(_read_slice, _write_slice, SLICE_BOUNDS)
_TUPLE_ELEMENT = Head(_read_tuple_element, _write_tuple_element, ("index",))
_FORMAT = Head(_read_float_format, _write_float_format, ("exponent_bits", "mantissa_bits"))
_CUSTOM_CALL = Head(_read_custom_call, _write_custom_call, ("call_target_name",))
_DOT = Head(_read_dot, _write_dot, ("precision_config",))
_DOT_GENERAL = Head(
    _read_dot_general, _write_dot, (*DOT_DIMENSIONS, "precision_config", "algorithm")
)
_CONVOLUTION = Head(
    _read_convolution,
    _write_convolution,
    (
        *hlo_attributes.CONVOLUTION.lists,
        *hlo_attributes.CONVOLUTION.numbers,
        *_WINDOW_KEYWORDS.values(),
    ),
)

# Ops that are written in another order, or that have regions.


def _read_constant(reader: Reader) -> Parts:
    if reader.peek("("):
        return reader.generic_parts()
    attributes = reader.optional_attributes()
    start, value = reader.position, reader.attribute()
    if not isinstance(value, Dense):
        raise reader.error("expected a tensor of numbers, such as dense<1> : tensor<i32>", start)
    return Parts((), attributes | {"value": value}, None)


def _write_constant(printer: Printer, op: Op) -> str:
    return f"{other_attributes(op, ['value'])} {attribute_text(op['value'])}"


CONSTANT_FORM = OpSyntax(_read_constant, _write_constant)


def _read_barrier(reader: Reader) -> Parts:
    attributes, operands = reader.optional_attributes(), reader.values()
    if not operands:
        reader.expect("(", ")")
    return Parts(operands, attributes, reader.operand_types(operands))


def _write_barrier(printer: Printer, op: Op) -> str | None:
    if not _keeps_types(op):
        return None
    operands = f" {printer.values(op.operands)}" if op.operands else "()"
    return other_attributes(op) + operands + printer.operand_types(op.operands)


def _keeps_types(op: Op) -> bool:
    return op.types == tuple([operand.type for operand in op.operands])


def _read_composite(reader: Reader) -> Parts:
    name, operands = reader.string(), reader.values()
    regions = reader.bracketed("(", reader.region) if reader.peek("(") else []
    attributes = reader.optional_attributes() | {"name": name}
    return Parts(operands, attributes, reader.signature(operands), regions)


def _write_composite(printer: Printer, op: Op) -> str | None:
    if op.regions:
        return None
    head = f" {string_text(op['name'])} {printer.values(op.operands)}".rstrip()
    return head + other_attributes(op, ["name"]) + printer.signature(op)


def _read_while(reader: Reader) -> Parts:
    def binding() -> tuple[int, str, Value]:
        start, name = reader.position, reader.value_name()
        reader.expect("=")
        return start, name, reader.value()

    def region(keyword: str) -> Region:
        reader.expect(keyword)
        return reader.region([new_argument(name, v.type, start) for start, name, v in bindings])

    bindings = reader.bracketed("(", binding)
    operands = [value for _, _, value in bindings]
    types = reader.operand_types(operands)
    attributes = reader.dictionary() if reader.accept("attributes") else {}
    return Parts(operands, attributes, types, [region("cond"), region("do")])


def _write_while(printer: Printer, op: Op) -> str | None:
    condition, body = op.regions
    if not _keeps_types(op) or not condition.type.arguments == body.type.arguments == op.types:
        return None
    bindings = []
    for tested, stepped, initial in zip(
        condition.arguments, body.arguments, op.operands, strict=True
    ):
        bindings.append(f"{printer.name_argument(stepped)} = {printer.value(initial)}")
        printer.name_like(tested, stepped)
    attributes = f" attributes{other_attributes(op)}" if op.attributes else ""
    head = f"({listed(bindings)}){printer.operand_types(op.operands)}{attributes}"
    return f"{head}\n{printer.indent}cond {printer.region(condition)} do {printer.region(body)}"


def _read_reduce(reader: Reader) -> Parts:
    def pair() -> tuple[Value, Value]:
        reader.expect("(")
        reduced = reader.value()
        reader.expect("init", ":")
        initial = reader.value()
        reader.expect(")")
        return reduced, initial

    inputs, initials = zip(*reader.separated(pair), strict=True)
    body = _read_applied_op(reader, inputs[0].type) if reader.accept("applies") else None
    reader.expect("across", "dimensions", "=")
    dimensions = reader.integers()
    attributes = reader.optional_attributes() | {"dimensions": dimensions}
    types = reader.signature(inputs + initials)
    return Parts(inputs + initials, attributes, types, [body or _read_reducer(reader)])


def _read_applied_op(reader: Reader, reduced: Type) -> Region:
    start, builder = reader.position, Builder()
    builder.location = reader.location()
    kind = hlo.OPS.get(reader.word())
    if kind is None or Trait.COMMUTATIVE not in kind.traits or not isinstance(reduced, TensorType):
        raise reader.error("a reduce applies a commutative op to a tensor", start)
    return builder.region([reduced.with_shape(())] * 2, lambda x, y: [builder.apply(kind, x, y)])


def _read_reducer(reader: Reader) -> Region:
    """The text pairs the arguments by input. The region takes all the left ones first."""
    reader.expect("reducer")
    pairs: list[list[Argument]] = []
    while reader.peek("("):
        start = reader.position
        pairs.append(reader.arguments())
        if len(pairs[-1]) != 2:
            raise reader.error("a reducer takes its arguments in pairs", start)
    return reader.region([pair[side] for side in (0, 1) for pair in pairs])


def _write_reduce(printer: Printer, op: Op) -> str:
    count, (body,) = len(op.results), op.regions
    pairs = [
        f"({printer.value(reduced)} init: {printer.value(initial)})"
        for reduced, initial in zip(op.operands[:count], op.operands[count:], strict=True)
    ]
    across = f"across dimensions = {plain_text(op['dimensions'])}"
    across += other_attributes(op, ["dimensions"]) + printer.signature(op)
    if _applies_one_op(op):
        return f"{listed(pairs)} applies {body.ops[0].kind} {across}"
    arguments = " ".join([printer.arguments(body.arguments[i::count]) for i in range(count)])
    return f"{listed(pairs)} {across}\n{printer.indent} reducer{arguments} {printer.region(body)}"


def _applies_one_op(reduce: Op) -> bool:
    (body,) = reduce.regions
    if len(body.ops) != 1:
        return False
    (only,) = body.ops
    return (
        only.kind.name in hlo.OPS
        and Trait.COMMUTATIVE in only.kind.traits
        and (only.operands, only.results) == (body.arguments, body.results)
        and not only.attributes
        and only.result.tensor.element is reduce.operands[0].tensor.element
    )


def _read_axis_groups(reader: AttributeReader) -> object:
    """They name a mesh, so only a program that has them pays to import the sdy dialect."""
    from plait.text.replica_groups import read_axis_groups

    return read_axis_groups(reader)


_SHARING = form(OPERANDS, SHARED_TYPE)
_ELEMENTWISE = [kind for kind in hlo.OPS.values() if Trait.ELEMENTWISE in kind.traits]
_ONLY_OPERANDS = (
    hlo.IS_FINITE,
    hlo.BITCAST_CONVERT,
    hlo.RESHAPE,
    hlo.DYNAMIC_RESHAPE,
    hlo.DYNAMIC_UPDATE_SLICE,
    hlo.REAL_DYNAMIC_SLICE,
    hlo.DYNAMIC_PAD,
)

_FORMS = {
    **dict.fromkeys(_ELEMENTWISE, _SHARING),
    **dict.fromkeys((hlo.AFTER_ALL, hlo.CREATE_TOKEN, hlo.PARTITION_ID, hlo.REPLICA_ID), _SHARING),
    **dict.fromkeys(_ONLY_OPERANDS, form()),
    hlo.BROADCAST: form(clauses(sizes="broadcast_sizes")),
    hlo.BROADCAST_IN_DIM: form(clauses(dims="broadcast_dimensions")),
    hlo.CHOLESKY: form(clauses(lower="lower"), SHARED_TYPE),
    hlo.COMPARE: form(_COMPARE),
    hlo.COMPLEX: form(OPERANDS, _COMPLEX_TYPES),
    hlo.COMPOSITE: OpSyntax(_read_composite, _write_composite),
    hlo.CONCATENATE: form(clauses(dim="dimension")),
    hlo.CONSTANT: CONSTANT_FORM,
    hlo.CONVOLUTION: form(_CONVOLUTION),
    hlo.CUSTOM_CALL: form(_CUSTOM_CALL),
    hlo.DOT: form(_DOT),
    hlo.DOT_GENERAL: form(_DOT_GENERAL),
    hlo.DYNAMIC_BROADCAST_IN_DIM: form(clauses(dims="broadcast_dimensions")),
    hlo.DYNAMIC_IOTA: form(clauses(dim="iota_dimension")),
    hlo.DYNAMIC_SLICE: form(clauses(sizes="slice_sizes")),
    hlo.EINSUM: form(clauses(config="einsum_config")),
    hlo.FFT: form(clauses(type="fft_type", length="fft_length")),
    hlo.GET_DIMENSION_SIZE: form(clauses(dim="dimension")),
    hlo.GET_TUPLE_ELEMENT: form(_TUPLE_ELEMENT),
    hlo.IOTA: form(clauses(dim="iota_dimension"), SHARED_TYPE),
    hlo.OPTIMIZATION_BARRIER: OpSyntax(_read_barrier, _write_barrier),
    hlo.PAD: form(
        clauses(low="edge_padding_low", high="edge_padding_high", interior="interior_padding")
    ),
    hlo.REDUCE: OpSyntax(_read_reduce, _write_reduce),
    hlo.REDUCE_PRECISION: form(_FORMAT, SHARED_TYPE),
    hlo.REVERSE: form(clauses(dims="dimensions"), SHARED_TYPE),
    hlo.RNG: form(clauses(distribution="rng_distribution")),
    hlo.RNG_BIT_GENERATOR: form(clauses(algorithm="rng_algorithm")),
    hlo.SELECT: form(OPERANDS, _SELECT_TYPES),
    hlo.SET_DIMENSION_SIZE: form(clauses(dim="dimension")),
    hlo.SLICE: form(_SLICE),
    hlo.TRANSPOSE: form(clauses(dims="permutation")),
    hlo.TUPLE: form(OPERANDS, _TUPLE_TYPE),
    hlo.UNARY_EINSUM: form(clauses(config="einsum_config")),
    hlo.WHILE: OpSyntax(_read_while, _write_while),
}

DIALECT = Dialect(
    hlo.OPS,
    syntax_table(hlo.OPS, _FORMS),
    attribute_readers={
        "channel_handle": hlo_attributes.CHANNEL.read,
        "conv": hlo_attributes.read_convolution_structure,
        "dot": hlo_attributes.DOT.read,
        "gather": hlo_attributes.GATHER.read,
        "replica_group_mesh_axes": _read_axis_groups,
        "scatter": hlo_attributes.SCATTER.read,
    },
    attribute_writers={Structure: str},
    type_readers={"token": lambda reader: TOKEN},
    refused=hlo.REFUSED,
)
