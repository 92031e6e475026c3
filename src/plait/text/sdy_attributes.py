"""Reads meshes, shardings and sharding rules. They write themselves, with `str`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from plait.dialects.sdy import (
    Axes,
    Axis,
    AxisMove,
    DimSharding,
    Factor,
    FactorKind,
    Mesh,
    PerValue,
    Sharding,
    ShardingRule,
)
from plait.dialects.sdy.checks import check_mesh
from plait.dialects.sdy.factors import TensorFactors, factor_index, factor_name
from plait.errors import PlaitError
from plait.text.attribute_reader import AttributeReader
from plait.text.scanner import STRING, Scanner

_MESH_OP = re.compile(rf'(?P<generic>"sdy\.mesh")|{STRING}|//.*|(?P<pretty>\bsdy\.mesh(?=\s*@))')
_PLAIN_SHARDING = re.compile(r"<@[^<>\n]{1,1000}>")
_PRIORITY = re.compile(r"p(0|[1-9]\d{0,17})\b", re.ASCII)
_REDUCTION = re.compile(r"(?:sum|max|min)\b")
_FACTOR = re.compile(r"z_[1-9]\d{0,8}|[i-z]", re.ASCII)
_FACTORS = re.compile(rf"(?:{_FACTOR.pattern})+\b", re.ASCII)


class _Memory:
    """What has been read of one file's meshes and shardings."""

    def __init__(self, text: str) -> None:
        self.meshes: dict[str, Mesh] = {}
        self.shardings: dict[str, Sharding] = {}
        self.unseen: Iterator[re.Match[str]] = _MESH_OP.finditer(text)


def _memory(reader: AttributeReader) -> _Memory:
    memory: _Memory = reader.notes.get("sdy") or reader.notes.setdefault(
        "sdy", _Memory(reader.text)
    )
    return memory


def find_mesh(reader: AttributeReader, name: str) -> Mesh | None:
    """The mesh that the file gives this name, before or after the place being read."""
    memory, resume = _memory(reader), reader.token_end
    while name not in memory.meshes and (found := next(memory.unseen, None)):
        if found.lastgroup:
            reader.advance_to(found.end())
            mesh = read_named_mesh(reader) if found["pretty"] else _read_generic_mesh(reader)
            memory.meshes.setdefault(mesh.name, mesh)
    reader.advance_to(resume)
    return memory.meshes.get(name)


def read_named_mesh(reader: Scanner) -> Mesh:
    """`@name = <["x"=2]>`."""
    name = reader.symbol()
    reader.expect("=")
    reader.accept("#sdy.mesh")
    return read_mesh(reader).named(name)


def _read_generic_mesh(reader: AttributeReader) -> Mesh:
    if not (reader.accept("(") and reader.accept(")")):
        return Mesh()
    reader.accept("<")
    match reader.dictionary():
        case {"sym_name": str(name), "mesh": Mesh() as mesh}:
            return mesh.named(name)
    raise reader.error("sdy.mesh needs the attributes sym_name and mesh")


def read_mesh(reader: Scanner) -> Mesh:
    """`<["x"=2, "y"=4], device_ids=[...]>`."""

    def axis() -> tuple[str, int]:
        name = reader.string()
        reader.expect("=")
        return name, reader.integer()

    start = reader.position
    reader.expect("<")
    shape, device_ids = tuple(reader.bracketed("[", axis)), tuple[int, ...]()
    if reader.accept(","):
        reader.expect("device_ids", "=")
        device_ids = reader.integers()
    reader.expect(">")
    mesh = Mesh(shape, device_ids)
    try:
        check_mesh(mesh)
    except PlaitError as error:
        raise reader.error(error.message, start) from None
    is_default_order = shape and device_ids == tuple(range(len(device_ids)))
    return Mesh(shape) if is_default_order else mesh


def read_axis(reader: Scanner, mesh: Mesh) -> Axis:
    """`"x"` or `"x":(2)4`."""
    start, name = reader.position, reader.string()
    part = None
    if reader.accept(":"):
        reader.expect("(")
        pre_size = reader.integer()
        reader.expect(")")
        part = pre_size, reader.integer()
    try:
        return mesh.sub_axis(name, *part) if part else mesh.axis(name)
    except PlaitError as error:
        raise reader.error(error.message, start) from None


def read_axes(reader: Scanner, mesh: Mesh) -> Axes:
    return tuple(reader.bracketed("{", lambda: read_axis(reader, mesh)))


def read_axes_by_dim(reader: Scanner, mesh: Mesh) -> tuple[Axes, ...]:
    return tuple(reader.bracketed("[", lambda: read_axes(reader, mesh)))


def read_moves(reader: Scanner, mesh: Mesh) -> tuple[AxisMove, ...]:
    """`[{"x"}: 0->1]`."""

    def move() -> AxisMove:
        axes = read_axes(reader, mesh)
        reader.expect(":")
        source = reader.integer()
        reader.expect("->")
        return AxisMove(axes, source, reader.integer())

    return tuple(reader.bracketed("[", move))


def read_reduction(reader: Scanner) -> str:
    found = reader.accept_match(_REDUCTION)
    return found[0].upper() if found else "SUM"


def read_sharding(reader: AttributeReader, fallback: Mesh | None = None) -> Sharding:
    """`<@mesh, [{"x", ?}p1, {}], replicated={"y"}>`. `fallback` stands for an undefined mesh."""
    if not reader.accept("#sdy.sharding") and reader.peek("#"):
        start, aliased = reader.position, reader.attribute()
        if not isinstance(aliased, Sharding):
            raise reader.error("expected a sharding", start)
        return aliased
    plain = None if fallback else _PLAIN_SHARDING.match(reader.text, reader.position)
    if plain is None:
        return _read_new_sharding(reader, fallback)
    known = _memory(reader).shardings
    if plain[0] in known:
        reader.advance_to(plain.end())
        return known[plain[0]]
    sharding = _read_new_sharding(reader, fallback)
    if reader.token_end == plain.end():
        known[plain[0]] = sharding
    return sharding


def _read_new_sharding(reader: AttributeReader, fallback: Mesh | None) -> Sharding:
    reader.expect("<")
    mesh = _read_mesh_or_name(reader, fallback)
    reader.expect(",")
    dims = tuple(reader.bracketed("[", lambda: _read_dim(reader, mesh)))
    lists: dict[str, Axes] = {}
    reduction = "SUM"
    while reader.accept(","):
        start, word = reader.position, reader.word()
        if word not in ("replicated", "unreduced") or word in lists:
            raise reader.error("expected replicated={...}, unreduced={...} or both", start)
        reader.expect("=")
        reduction = read_reduction(reader) if word == "unreduced" else reduction
        lists[word] = read_axes(reader, mesh)
    reader.expect(">")
    return Sharding(mesh, dims, lists.get("replicated", ()), lists.get("unreduced", ()), reduction)


def _read_mesh_or_name(reader: AttributeReader, fallback: Mesh | None) -> Mesh:
    if reader.accept("mesh"):
        return read_mesh(reader)
    start, name = reader.position, reader.symbol()
    mesh = find_mesh(reader, name) or (fallback and fallback.named(name))
    if mesh is None:
        raise reader.error(f"unknown mesh @{name}", start)
    return mesh


def _read_dim(reader: Scanner, mesh: Mesh) -> DimSharding:
    start = reader.position
    items = reader.bracketed("{", lambda: None if reader.accept("?") else read_axis(reader, mesh))
    if None in items[:-1]:
        raise reader.error("'?' must come last in a dimension's sharding", start)
    priority = None
    if reader.peek("p"):
        priority = int(reader.match(_PRIORITY, "a priority such as p1")[1])
    return DimSharding(tuple(filter(None, items)), None in items, priority)


def read_shardings(reader: AttributeReader) -> PerValue:
    """`[<@mesh, [...]>, ...]`."""
    return PerValue(reader.bracketed("[", lambda: read_sharding(reader)))


def read_per_value(reader: AttributeReader) -> PerValue:
    reader.expect("<")
    shardings = read_shardings(reader)
    reader.expect(">")
    return shardings


def read_rule(reader: Scanner) -> ShardingRule:
    """`<([i, k], [k, j])->([i, j]) {i=8, j=16, k=4} reduction={k}, custom>`."""
    reader.expect("<")
    operands = _read_tensors(reader)
    reader.expect("->")
    results = _read_tensors(reader)
    factors = _read_sizes(reader) if reader.peek("{") else []
    for kind in (kind for kind in FactorKind if kind.value):
        for index in _read_factor_set(reader, kind.value, len(factors)):
            if factors[index].kind is not FactorKind.PASS_THROUGH:
                raise reader.error(f"factor {factor_name(index)} is of two kinds")
            factors[index] = factors[index]._replace(kind=kind)
    for index in _read_factor_set(reader, "blocked_propagation", len(factors)):
        factors[index] = factors[index]._replace(is_blocked=True)
    if is_custom := reader.accept(","):
        reader.expect("custom")
    reader.expect(">")
    return ShardingRule(tuple(factors), operands, results, is_custom)


def _read_tensors(reader: Scanner) -> tuple[TensorFactors, ...]:
    def dim() -> tuple[int, ...]:
        names = reader.match(_FACTORS, "factors from i to z, z_1, z_2 and so on")[0]
        return tuple(map(factor_index, _FACTOR.findall(names)))

    return tuple(reader.bracketed("(", lambda: tuple(reader.bracketed("[", dim))))


def _read_sizes(reader: Scanner) -> list[Factor]:
    factors: list[Factor] = []

    def size() -> None:
        reader.expect(factor_name(len(factors)), "=")
        if reader.peek("-"):
            raise reader.error("a factor's size must not be negative")
        factors.append(Factor(reader.integer()))

    reader.bracketed("{", size)
    return factors


def _read_factor_set(reader: Scanner, word: str, count: int) -> list[int]:
    start = reader.position
    if not reader.accept(word):
        return []
    reader.expect("=")
    indices = reader.bracketed("{", lambda: factor_index(reader.match(_FACTOR, "a factor")[0]))
    if indices != sorted(set(indices)) or max(indices, default=-1) >= count:
        raise reader.error(f"{word} must list factors that have sizes, in order, each once", start)
    return indices
