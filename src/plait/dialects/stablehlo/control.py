"""Type rules of control flow, calls, tuples, tokens and random numbers."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects.stablehlo.constraints import (
    PREDICATE,
    check,
    check_indices,
    check_kind,
    check_same_element,
    check_scalar,
)
from plait.dialects.stablehlo.elementwise import INTEGER, LOGICAL, REAL
from plait.errors import PlaitError
from plait.ir import DYNAMIC, TOKEN, Signature, TensorType, TupleType, Type
from plait.ir.types import I32, U32, U64, all_admit

# The sizes that the state of each generator of random bits may have, in 64-bit words.
_STATE_WORDS = {"DEFAULT": (2, 3), "THREE_FRY": (2,), "PHILOX": (2, 3)}


def while_(op: Signature, *state: Type) -> Sequence[Type]:
    condition, body = (region.type for region in op.regions)
    is_test = all_admit(condition.arguments, state) and condition.results == (PREDICATE,)
    message = "the condition must take {} and give a tensor<i1>, but has type {}"
    check(is_test, message, state, condition)
    is_step = all_admit(body.arguments, state) and all_admit(body.results, state)
    check(is_step, "the body must take and give {}, but has type {}", state, body)
    return state


def if_(op: Signature, condition: TensorType) -> Sequence[Type]:
    check(condition == PREDICATE, "the condition must be a tensor<i1>, not a {}", condition)
    return _branch_results(op)


def case(op: Signature, index: TensorType) -> Sequence[Type]:
    check(index == TensorType((), I32), "the index must be a tensor<i32>, not a {}", index)
    return _branch_results(op)


def _branch_results(op: Signature) -> Sequence[Type]:
    first = op.regions[0].type.results
    wanted = first if op.declared is None else op.declared
    for branch in op.regions:
        check(not branch.arguments, "a branch takes no arguments")
        results = branch.type.results
        check(all_admit(results, wanted), "each branch must give {}, not {}", wanted, results)
    return first


def call(op: Signature, *operands: Type) -> Sequence[Type]:
    return op.declared_types()


def unchanged(op: Signature, *operands: Type) -> Sequence[Type]:
    return operands


def tuple_(op: Signature, *members: Type) -> Type:
    return TupleType(members)


def get_tuple_element(op: Signature, whole: Type) -> Type:
    if not isinstance(whole, TupleType):
        raise PlaitError(f"its operand must be a tuple, not a {whole}")
    index: int = op.attributes["index"]
    check(0 <= index < len(whole.members), "index {} is out of range for {}", index, whole)
    return whole.members[index]


def token(op: Signature, *earlier: Type) -> Type:
    check(all(type == TOKEN for type in earlier), "its operands must be tokens, not {}", earlier)
    return TOKEN


def send(op: Signature, *operands: Type) -> Type:
    check(operands[-1] == TOKEN, "its last operand must be a token, not a {}", operands[-1])
    return TOKEN


def recv(op: Signature, earlier: Type) -> Sequence[Type]:
    results = op.declared_types()
    check(results[-1:] == (token(op, earlier),), "its last result must be a token")
    return results


def rng(op: Signature, a: TensorType, b: TensorType, shape: TensorType) -> TensorType:
    check_scalar("a", a)
    check_scalar("b", b)
    check_same_element(a, b)
    check_kind(a, REAL if op.attributes["rng_distribution"] == "NORMAL" else LOGICAL + REAL)
    check_indices("the shape", shape)
    is_vector = shape.rank == 1 and 0 <= shape.shape[0] <= 64
    check(is_vector, "the shape must be a vector of at most 64 extents, not a {}", shape)
    return a.with_shape([DYNAMIC] * shape.shape[0])


def rng_bit_generator(op: Signature, state: TensorType) -> Sequence[Type]:
    """Beside the specification's state of ui64, XLA and JAX use one of twice as many ui32."""
    algorithm = op.attributes["rng_algorithm"]
    words = _STATE_WORDS[algorithm]
    allowed = [TensorType((n,), U64) for n in words] + [TensorType((2 * n,), U32) for n in words]
    check(state in allowed, "the state of {} must be one of {}, not {}", algorithm, allowed, state)
    results = op.declared_types()
    if len(results) != 2 or not isinstance(results[1], TensorType) or not results[1].is_static:
        raise PlaitError("its results must be the new state and a tensor of static shape")
    check_kind(results[1], INTEGER + REAL)
    return state, results[1]
