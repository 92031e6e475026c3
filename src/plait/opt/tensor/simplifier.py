"""The sweep that applies the rules, and the passes made of it.

Rules see each op after its operands are simplified, and see the ops that rules make, so one
sweep is enough.
"""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Module, Op, OpDef, Region, Trait, Value
from plait.opt.dead_code import pure_functions, remove_dead_functions
from plait.opt.inline import inline_calls
from plait.opt.rewrite import Rewriter, Rule, Rules
from plait.opt.tensor import arithmetic, constants, views
from plait.opt.tensor.dead_values import has_sharding, narrowed, without_dead_values
from plait.opt.tensor.loops import hoist_invariants, is_invariant


def _member_of_known_tuple(builder: TensorBuilder, op: Op) -> Value | None:
    whole = op.operands[0].made_by(hlo.TUPLE)
    return whole.operands[op["index"]] if whole else None


def _merged(*tables: Rules[TensorBuilder]) -> Rules[TensorBuilder]:
    merged: dict[OpDef, list[Rule[TensorBuilder]]] = {}
    for table in tables:
        for kind, rules in table.items():
            merged.setdefault(kind, []).extend(rules)
    return merged


def _folding(evaluate: Rule[TensorBuilder]) -> Rules[TensorBuilder]:
    elementwise = [kind for kind in constants.FOLDABLE if Trait.ELEMENTWISE in kind.traits]
    return _merged(
        {hlo.CONSTANT: [constants.splat_to_broadcast]},
        dict.fromkeys(elementwise, (constants.compute_before_broadcast,)),
        dict.fromkeys(constants.FOLDABLE, (evaluate,)),
    )


_SIMPLIFYING = _merged(
    views.RULES,
    arithmetic.RULES,
    _folding(constants.evaluate_small_exact_op),
    {hlo.GET_TUPLE_ELEMENT: [_member_of_known_tuple]},
)


def optimise(module: Module) -> Module:
    """Inline calls, simplify, and lift selects.

    >>> from plait.report.examples import show_pass
    >>> show_pass("optimize", lambda x: (x.T * 1).T + x, (2, 3))
    before:
      func.func public @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
        %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
        %1 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
        %2 = stablehlo.broadcast_in_dim %1, dims = [] : (tensor<f32>) -> tensor<3x2xf32>
        %3 = stablehlo.multiply %0, %2 : tensor<3x2xf32>
        %4 = stablehlo.transpose %3, dims = [1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
        %5 = stablehlo.add %4, %x : tensor<2x3xf32>
        return %5 : tensor<2x3xf32>
      }
    after:
      func.func public @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
        %0 = stablehlo.add %x, %x : tensor<2x3xf32>
        return %0 : tensor<2x3xf32>
      }
    """
    module = simplify(inline_calls(module))
    if not any(map(_chooses_between_like_ops, module.walk())):
        return module
    from plait.opt.select_lifting import lift_selects  # Seldom needed.

    return lift_selects(module)


def _chooses_between_like_ops(op: Op) -> bool:
    if op.kind is not hlo.SELECT:
        return False
    first, second = (arm.op for arm in op.operands[1:])
    if first is None or second is None:
        return False
    return first.kind is second.kind and Trait.ELEMENTWISE in first.kind.traits


def simplify(module: Module) -> Module:
    """Fold constants, apply exact algebraic rules, share equal ops and drop dead values.

    Loops are left carrying only what they change, and invariant work moves out of them. Nothing
    is folded across an `optimization_barrier`. A function with dynamic shapes is only cleaned.
    """
    return _sweep(module, _SIMPLIFYING)


def fold_constants(module: Module) -> Module:
    """Compute the small ops whose operands are constants, and take the branches that are known."""
    return _sweep(module, _folding(constants.evaluate_small_op))


def _sweep(module: Module, rules: Rules[TensorBuilder]) -> Module:
    pure = pure_functions(module)

    def sweep(body: Region) -> Region:
        rewriter = _Simplifier(rules) if _is_static(body) else Rewriter(TensorBuilder(), {})
        return without_dead_values(rewriter.region(body), pure)

    return remove_dead_functions(module.map_bodies(sweep))


def _is_static(region: Region) -> bool:
    values = [*region.arguments, *(result for op in region.walk() for result in op.results)]
    return all(value.type.is_static for value in values)


class _Simplifier(Rewriter[TensorBuilder]):
    """Adds the rewrites of control flow, which must act before an op's regions are rebuilt."""

    def __init__(self, rules: Rules[TensorBuilder]) -> None:
        super().__init__(TensorBuilder(), rules)

    def _fold(self, op: Op) -> Sequence[Value] | None:
        return None if has_sharding(op) else super()._fold(op)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.regions and not has_sharding(op):
            if op.kind is hlo.WHILE:
                return self._loop(op, operands)
            if op.kind in (hlo.IF, hlo.CASE) and (branch := _known_branch(op, operands[0])):
                return self.inline(branch, ())
        return self.keep(op, operands)

    def _loop(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        changing = [i for i in range(len(operands)) if not is_invariant(op, i)]
        for region in op.regions:  # Arguments that are cut become captures of their first values.
            self.mapping.update(zip(region.arguments, operands, strict=True))
        loop = narrowed(op, changing)
        regions = tuple(hoist_invariants(self.builder, self.region(r)) for r in loop.regions)
        initial, names = tuple(operands[i] for i in changing), [v.name for v in loop.results]
        loop = Op(op.kind, initial, loop.types, op.attributes, regions, op.location, names)
        results = dict(zip(changing, self.builder.append(loop), strict=True))
        return [results.get(i, operand) for i, operand in enumerate(operands)]


def _known_branch(op: Op, selector: Value) -> Region | None:
    known = constants.splat_of(selector)
    if known is None:
        return None
    index = int(not known) if op.kind is hlo.IF else int(known)
    return op.regions[index if 0 <= index < len(op.regions) else -1]
