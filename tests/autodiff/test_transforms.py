"""Every rule, against finite differences and against a loop over examples."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.derivative_cases import CASES, module_of

import plait
from plait.autodiff.dependence import call
from plait.autodiff.markers import erase_markers
from plait.autodiff.transforms import RULES, jvp, vjp, vmap
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitError
from plait.interp import interpret
from plait.ir import Function, Module, TensorType, verify
from plait.ir.types import F64, I8, element_of
from plait.opt.expand import EXPANSIONS
from plait.opt.inline import inline_calls

STEP = 1e-6
BUILT = {}


def built(name, function, *arguments):
    """A case with ops that JAX does not emit for the CPU."""
    builder = TensorBuilder()
    types = [TensorType(a.shape, element_of(a.dtype)) for a in arguments]
    BUILT[name] = builder.region(types, lambda *xs: [function(builder, *xs)]), list(arguments)


def draw(rng, like):
    x = rng.normal(size=like.shape)
    return np.asarray(x + 1j * rng.normal(size=like.shape) if like.dtype.kind == "c" else x)


def _add_built_cases():
    rng = np.random.default_rng(0)
    a, b = (draw(rng, np.empty((2, 3, 3), complex)) for _ in "ab")
    hows = ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")
    for how, (left, lower, unit) in itertools.product(
        hows, [(True, True, False), (False, False, True)]
    ):
        options = {"transpose_a": how, "left_side": left, "lower": lower, "unit_diagonal": unit}
        built(
            f"solve {options}",
            lambda b, *xs, o=options: b.apply(hlo.TRIANGULAR_SOLVE, *xs, **o),
            a,
            b,
        )
    for lower in (True, False):
        for matrix in (a + 20 * np.eye(3), a.real + 20 * np.eye(3)):
            name = f"cholesky {lower} {matrix.dtype}"
            built(name, lambda b, x, lower=lower: b.apply(hlo.CHOLESKY, x, lower=lower), matrix)
    built("conj", lambda b, x: b.apply(chlo.CONJ, x), a)
    built("broadcast that transposes", lambda b, x: b.broadcast(x, (3, 4, 2, 3), (2, 3, 0)), a)
    built(
        "map",
        lambda b, x, y: b.create(
            hlo.MAP, [x, y], {"dimensions": (0, 1, 2)}, [b.combiner(hlo.ATAN2, x.tensor.element)]
        )[0],
        *[a.real, b.real],
    )
    convolution = next(
        op for op in module_of("convolution plain").walk() if op.kind is hlo.CONVOLUTION
    )
    attributes = {**convolution.attributes, "window_reversal": (True, False)}
    built(
        "reversed window",
        lambda b, *xs: b.create(hlo.CONVOLUTION, xs, attributes)[0],
        *CASES["convolution plain"][1],
    )


_add_built_cases()
every_case = pytest.mark.parametrize("name", [*CASES, *BUILT])


def case(name):
    return BUILT.get(name) or (module_of(name).entry().body, CASES[name][1])


def run(region, *arguments):
    module = Module({"main": Function("main", erase_markers(region))})
    verify(module)
    return list(interpret(module, module.entry(), tuple(map(np.asarray, arguments))))


def inexact(values):
    return [value.tensor.element.is_inexact for value in values]


def pairing(first, second):
    return sum(np.sum(a * b).real for a, b in zip(first, second, strict=True))


def check_derivatives(region, arguments):
    rng = np.random.default_rng(1)
    active, seeded = inexact(region.arguments), inexact(region.results)
    directions = [draw(rng, x) if flag else 0 for x, flag in zip(arguments, active, strict=True)]
    up, down = (
        run(
            region,
            *[(x + h * d).astype(x.dtype) for x, d in zip(arguments, directions, strict=True)],
        )
        for h in (STEP, -STEP)
    )
    slopes = [
        (u - d) / (2 * STEP) for u, d in itertools.compress(zip(up, down, strict=True), seeded)
    ]
    directions = list(itertools.compress(directions, active))

    pushed = run(jvp(region, active), *arguments, *directions)
    for got, want in zip(itertools.compress(pushed[len(seeded) :], seeded), slopes, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)

    forward, backward = vjp(region, active, seeded)
    saved, cotangents = run(forward, *arguments), [draw(rng, slope) for slope in slopes]
    for i, want in enumerate(run(region, *arguments)):
        np.testing.assert_array_equal([pushed[i], saved[i]], [want, want])
    pulled = run(backward, *saved[len(seeded) :], *cotangents)
    assert pairing(pulled, directions) == pytest.approx(pairing(cotangents, slopes), 1e-5, 1e-6)


@every_case
def test_derivatives_match_finite_differences(name):
    check_derivatives(*case(name))


@pytest.mark.parametrize(
    "name",
    ["pow", "reduce prod", "window max", "gather windows", "scatter set", "scan", "nested loops",
     "branch", "convolution batch groups", "real solve", "real eigh", "real qr (5, 3)",
     "real svd (2, 4)"],
)  # fmt: skip
def test_second_derivatives(name):
    region, arguments = case(name)
    forward, backward = vjp(region, inexact(region.arguments), inexact(region.results))
    builder, count = TensorBuilder(), len(region.results)

    def gradient(*values):
        saved = call(builder, forward, values)
        return call(builder, backward, [*saved[count:], *saved[:count]])

    check_derivatives(builder.region(region.type.arguments, gradient), arguments)


@every_case
def test_batching_matches_a_loop(name):
    region, arguments = case(name)
    rng = np.random.default_rng(2)
    others = [
        x * rng.uniform(0.9, 1, x.shape) if x.dtype.kind in "fc" else x // 2 for x in arguments
    ]
    if name == "branch":
        others[0] = -others[0]
    first = run(region, *arguments)
    for flags in itertools.product([False, True], repeat=len(arguments)):
        if sum(flags) not in (1, len(flags)):
            continue
        second = [b if flag else a for a, b, flag in zip(arguments, others, flags, strict=True)]
        stacked = [
            np.stack([a, b]) if f else a for a, b, f in zip(arguments, second, flags, strict=True)
        ]
        wanted = zip(first, run(region, *second), strict=True)
        for got, want in zip(run(vmap(region, flags, 2), *stacked), wanted, strict=True):
            np.testing.assert_allclose(got, np.stack(want), rtol=1e-9, atol=1e-12, strict=True)


def lacking(*tables):
    """The ops with no rule, but for those that `expand-composites` or static shapes remove."""
    kinds = {*hlo.OPS.values(), *chlo.OPS.values()}.difference(EXPANSIONS, *tables)
    names = {kind.name.partition(".")[2] for kind in kinds}
    return {name for name in names if "dynamic_" not in name} - {"set_dimension_size"}


def test_the_ops_without_rules():
    structural = {"tuple", "get_tuple_element", "create_token", "after_all", "send", "recv"}
    sources = {"constant", "iota", "partition_id", "replica_id"}
    collectives = {"all_gather", "all_reduce", "all_to_all", "reduce_scatter"}
    collectives |= {"collective_broadcast", "collective_permute"}
    discrete = {"and", "or", "xor", "not", "popcnt", "count_leading_zeros", "mulhi", "compare"}
    discrete |= {"shift_left", "shift_right_arithmetic", "shift_right_logical"}
    discrete |= {"is_finite", "is_inf", "is_neg_inf", "is_pos_inf"}
    assert lacking(RULES.batch) - collectives == structural | sources
    without_derivative = lacking(RULES.tangent, RULES.forward) - collectives
    assert without_derivative == structural | sources | discrete | {"bessel_i1e"}
    assert RULES.forward.keys() == RULES.reverse.keys()


def test_an_op_that_no_rule_can_batch_runs_in_a_loop():
    region, (x, start) = case("reduce from a value")
    mapped = vmap(region, [False, True], 2)
    assert hlo.WHILE in [op.kind for op in mapped.ops]
    np.testing.assert_array_equal(
        *run(mapped, x, [start, 9]), [np.maximum(x.max(0), start), [9] * 6]
    )


def test_reverse_mode_refuses_a_loop_whose_counter_wraps():
    b = TensorBuilder()

    def doubled(x):
        return b.while_loop(
            [b.scalar(0, I8), x],
            lambda i, _: b.compare("LT", i, 120),
            lambda i, x: [b.add(i, 100), b.add(x, x)],
        )[1:]

    with pytest.raises(PlaitError, match="number of trips"):
        vjp(b.region([TensorType((), F64)], doubled), [True], [True])


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (2, 4)])
@pytest.mark.parametrize("zeroed", [1, 3], ids=["one column", "all columns"])
def test_qr_of_columns_that_are_already_zero_below_the_diagonal(zeroed, shape, dtype):
    """Any change flips a sign there, so finite differences cannot judge."""
    rng = np.random.default_rng(3)
    a, direction = (draw(rng, np.empty(shape, dtype)) for _ in "ab")
    a[:, :zeroed] = np.triu(a.real)[:, :zeroed]
    with jax.enable_x64():
        region = plait.parse(jax.jit(jnp.linalg.qr).lower(a).as_text())
    region = inline_calls(region).entry().body

    q, r, dq, dr = run(jvp(region, [True]), a, direction)
    turn = q.conj().T @ dq
    np.testing.assert_allclose(dq @ r + q @ dr, direction, atol=1e-10)
    np.testing.assert_allclose(turn + turn.conj().T, 0, atol=1e-10)
    np.testing.assert_allclose(np.tril(dr, -1) + np.diag(dr).imag[:, None], 0, atol=1e-10)

    forward, backward = vjp(region, [True], [True, True])
    pulled = run(backward, *run(forward, a)[2:], q + 1, r + 1)
    assert pairing(pulled, [direction]) == pytest.approx(pairing([q + 1, r + 1], [dq, dr]))
