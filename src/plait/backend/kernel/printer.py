"""Prints kernels and plans as loops, in a notation close to Python's.

Each node is shown in the outermost loop that can compute it, which is where the back ends put it.
Buffers are flat, so an address is one index. `t` names a temporary, and `r` a reduction's result.
A load whose guard fails gives `?`, which is any value at all.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from plait.backend.kernel.analysis import invariants, needed_before
from plait.backend.kernel.nodes import (
    TRUE,
    Apply,
    BufferId,
    Combiner,
    Constant,
    Effect,
    Grouping,
    Kernel,
    Load,
    Loops,
    Node,
    Parameter,
    Position,
    Reduce,
    Reduced,
    Store,
    Within,
    walk,
)
from plait.backend.kernel.plan import (
    Alias,
    Allocate,
    BindLength,
    Control,
    Inherit,
    Launch,
    LayoutCopy,
    Library,
    Literal,
    Plan,
    PlanStep,
    makes,
    reads,
)
from plait.dialects import stablehlo as hlo
from plait.index import Atom, Div, Index, Lookup, Mod, Var
from plait.index.extents import bound
from plait.ir import Value

_LOOP_NAMES = "ijklmn"
_LONGEST_EXPRESSION = 56  # In characters. A longer one gets a line of its own.
_OPERATORS = {
    hlo.ADD: "+",
    hlo.SUBTRACT: "-",
    hlo.MULTIPLY: "*",
    hlo.DIVIDE: "/",
    hlo.AND: "&",
    hlo.OR: "|",
    hlo.XOR: "^",
}
_HEADS = {hlo.WHILE: ["test", "body"], hlo.IF: ["then", "else"]}
_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}


class _Infix(str):
    """An expression that needs brackets to be an operator's operand."""


def _bracketed(text: str) -> str:
    return f"({text})" if isinstance(text, _Infix) else text


class _Lines:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0

    def add(self, line: str, comment: str = "") -> None:
        self.lines.append("    " * self._depth + line + (f"  # {comment}" if comment else ""))

    @contextlib.contextmanager
    def block(self, head: str, comment: str = "") -> Iterator[None]:
        self.add(f"{head}:", comment)
        self._depth += 1
        yield
        self._depth -= 1


class KernelPrinter:
    """Prints one kernel, and remembers the names that it gave the loops."""

    def __init__(self, buffer_name: Callable[[int], str] = "buffer{}".format) -> None:
        self._buffer_name = buffer_name
        self._out = _Lines()
        self._loops: dict[Var, str] = {}
        self._numbers: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self._uses: Counter[Node] = Counter()
        self._texts: dict[Node, str] = {}  # What has been computed at this place.
        self._known: frozenset[Var] = frozenset()  # The loops around this place.

    def text(self, kernel: Kernel) -> str:
        """A stencil's stages come first, each as if it ran alone."""
        for nest in (*kernel.stages, kernel):
            self._uses = Counter(child for node in walk(nest.stores) for child in node.children)
            self._texts, self._loops = {}, {}
            with self._out.block("stage") if kernel.stages else contextlib.nullcontext():
                self._nest(nest.loops, nest.stores, nest.ordered)
        return "\n".join(self._out.lines) + "\n"

    def loop_names(self, *loops: Var) -> str:
        for variable in loops:
            n = len(self._loops)
            self._loops.setdefault(variable, _LOOP_NAMES[n] if n < len(_LOOP_NAMES) else f"i{n}")
        return ", ".join(self._loops[variable] for variable in loops)

    # Loops

    def _nest(self, loops: Loops, stores: Sequence[Store], ordered: frozenset[Var]) -> None:
        """The stores that need none of the loops, and then the first loop around the others."""
        inner = [store for store in stores if store.is_inside(loops)]
        for store in stores:
            if store not in inner:
                self._store(store)
        if inner:
            with self._loop(loops[0], inner, "in order" * (loops[0] in ordered)):
                self._nest(loops[1:], inner, ordered)

    @contextlib.contextmanager
    def _loop(self, variable: Var, body: Sequence[Node], comment: str = "") -> Iterator[None]:
        for node in invariants(body, self._known - {variable}):
            self._compute([node])
            if isinstance(node, Apply) and not self._texts[node].isidentifier():
                self._texts[node] = self._assigned("t", self._texts[node])
        outer = self._texts, self._known
        self._texts = {x: text for x, text in self._texts.items() if variable not in x.variables}
        self._known |= {variable}
        head = f"for {self.loop_names(variable)} in range({variable.extent})"
        with self._out.block(head, comment):
            yield
        self._texts, self._known = outer

    def _reduce(self, reduce: Reduce, scan: Store | None = None) -> None:
        """The loops of a reduction. A `scan` stores its accumulators after each step."""
        totals = [self._assigned("r", self._texts[x]) for x in reduce.initial]
        with contextlib.ExitStack() as loops:
            for n, variable in enumerate(reduce.loops):
                is_dealt = reduce.combiner.grouping is Grouping.LANES and n == len(reduce.loops) - 1
                comment = "a partial sum in each lane" * is_dealt
                loops.enter_context(self._loop(variable, reduce.inputs, comment))
            following = self._combined(reduce.combiner, [*totals, *self._compute(reduce.inputs)])
            self._out.add(f"{', '.join(totals)} = {', '.join(following)}")
            if scan:
                self._write(scan, totals)
        self._texts |= {Reduced(reduce, n): total for n, total in enumerate(totals)}

    def _store(self, store: Store) -> None:
        if store.effect is Effect.SCAN:
            self._compute(needed_before(store.scan))
            self._reduce(store.scan, store)
        else:
            self._write(store, self._compute(store.values))

    def _write(self, store: Store, values: Sequence[str]) -> None:
        guard, *_ = self._compute([store.guard, *(x.source for x in store.address.lookups)])
        places = [self._place(buffer, store.address) for buffer in store.buffers]
        with contextlib.nullcontext() if store.guard is TRUE else self._out.block(f"if {guard}"):
            if store.combiner is not None:
                values = self._combined(store.combiner, [*places, *values])
            elif store.effect is Effect.RAISE:
                values = [f"atomic_maximum({places[0]}, {values[0]})"]
            self._out.add(f"{', '.join(places)} = {', '.join(values)}")

    # Expressions

    def _compute(self, roots: Sequence[Node]) -> list[str]:
        """The roots' texts, after a line for each part that is shared or long."""

        def children(node: Node) -> Sequence[Node]:
            if node in self._texts:
                return ()
            return needed_before(node.reduce) if isinstance(node, Reduced) else node.children

        for node in walk(roots, children):
            if isinstance(node, Reduced) and node not in self._texts:
                self._reduce(node.reduce)
            elif node not in self._texts:
                is_shared = isinstance(node, Apply) and self._uses[node] > 1
                text = self._expression(node, [self._texts[x] for x in node.operands])
                self._texts[node] = self._shortened(text, is_shared)
        return [self._texts[root] for root in roots]

    def _combined(self, combiner: Combiner, arguments: Sequence[str]) -> list[str]:
        texts: dict[Node, str] = {}
        for node in walk(combiner.results):
            if isinstance(node, Parameter):
                texts[node] = arguments[node.number]
            else:
                text = self._expression(node, [texts[x] for x in node.operands])
                texts[node] = text if node in combiner.results else self._shortened(text)
        return [texts[result] for result in combiner.results]

    def _shortened(self, text: str, is_shared: bool = False) -> str:
        return self._assigned("t", text) if is_shared or len(text) > _LONGEST_EXPRESSION else text

    def _assigned(self, prefix: str, text: str) -> str:
        name = f"{prefix}{next(self._numbers[prefix])}"
        self._out.add(f"{name} = {text}")
        return name

    def _expression(self, node: Node, operands: Sequence[str]) -> str:
        match node:
            case Constant():
                return str(node.value)
            case Position():
                return f"{node.element}({self._index(node.index)})"
            case Within():
                return _Infix(f"0 <= {self._index(node.index)} < {node.limit}")
            case Load():
                place = self._place(node.buffer, node.address)
                return place if node.guard is TRUE else _Infix(f"{place} if {operands[0]} else ?")
        assert isinstance(node, Apply)
        attributes = dict(node.attributes)
        direction = _COMPARISONS.get(attributes.get("comparison_direction", ""))
        if operator := direction or _OPERATORS.get(node.kind):
            return _Infix(f" {operator} ".join(map(_bracketed, operands)))
        name = node.element if node.kind is hlo.CONVERT else node.kind.name.partition(".")[2]
        return f"{name}({', '.join([*operands, *(f'{k}={v}' for k, v in attributes.items())])})"

    def _place(self, buffer: BufferId, address: Index) -> str:
        name = self._buffer_name(buffer) if isinstance(buffer, int) else f"ring{buffer.number}"
        return f"{name}[{self._index(address)}]"

    def _index(self, index: Index) -> str:
        parts = []
        for atom, weight in sorted(index.terms, key=lambda term: -abs(bound(term[1]))):
            text = self._atom(atom)
            parts.append(text if weight == 1 else f"{weight} * {_bracketed(text)}")
        if index.constant != 0 or not parts:
            parts.append(str(index.constant))
        return " + ".join(parts).replace("+ -1 * ", "- ").replace("+ -", "- ")

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Lookup):
            return f"clamp({self._texts[atom.source]}, {atom.low}, {atom.high})"
        if isinstance(atom, (Div, Mod)):
            argument = self._index(atom.argument)
            argument = argument if argument.isidentifier() else f"({argument})"
            return _Infix(f"{argument} {'//' if isinstance(atom, Div) else '%'} {atom.divisor}")
        assert isinstance(atom, Var)
        return self.loop_names(atom)


def plan_text(plan: Plan) -> str:
    """The plan's steps, with the loops of each kernel and the reason for what it stores."""
    printer = _PlanPrinter()
    printer.plan("plan", plan)
    return "\n".join(printer.out.lines) + "\n"


class _PlanPrinter:
    def __init__(self) -> None:
        self.out = _Lines()
        self._names: dict[Value, str] = {}

    def plan(self, head: str, plan: Plan) -> None:
        with self.out.block(f"{head}({self._declared(plan.region.arguments)})"):
            for step in plan.steps:
                self._step(step)
            self.out.add(f"return {self._listed(plan.region.results)}")

    def _step(self, step: PlanStep) -> None:
        match step:
            case Launch():
                self._launch(step)
            case Allocate():
                self.out.add(f"{self._declared([step.value])} = allocate()")
            case Alias() | Inherit():
                kind = "alias" if isinstance(step, Alias) else "inherit"
                source = self._name(step.source)
                self.out.add(f"{self._declared([step.value])} = {kind}({source})")
            case BindLength():
                self.out.add(f"{step.length.name} = length({self._name(step.value)})")
            case Literal() | Library():
                self.out.add(self._call(step))
            case Control():
                heads = _HEADS.get(step.op.kind) or [f"case{n}" for n in range(len(step.plans))]
                with self.out.block(self._call(step)):
                    for head, plan in zip(heads, step.plans, strict=True):
                        self.plan(head, plan)

    def _launch(self, launch: Launch) -> None:
        kind = "copy" if isinstance(launch, LayoutCopy) else "launch"
        head = f"{self._declared(launch.makes)} = {kind}" if launch.makes else kind
        printer = KernelPrinter(lambda number: self._name(launch.buffers[number]))
        with self.out.block(head, "; ".join(dict.fromkeys(launch.reasons))):
            for line in printer.text(launch.kernel).splitlines():
                self.out.add(line)

    def _call(self, step: Literal | Library | Control) -> str:
        operands = step.operands if isinstance(step, Control) else reads(step)
        call = f"{step.op.kind.name}({self._listed(operands)})"
        return f"{self._declared(makes(step))} = {call}" if makes(step) else call

    def _name(self, value: Value) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _listed(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self._name, values))

    def _declared(self, values: Iterable[Value]) -> str:
        return ", ".join(
            f"{self._name(x)}: {x.tensor.element}[{', '.join(map(str, x.shape))}]" for x in values
        )
