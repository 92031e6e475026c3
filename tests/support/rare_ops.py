"""One example of each op that neither JAX's usual exports nor the random programs hold.

Each is the text of a module with its arguments, made by `example(op, *arguments, results=...)`.
"""

import numpy as np
from support.jax_programs import integers, normal

from plait.dialects import chlo
from plait.ir import Dense


def example(op, *arguments, results, functions=""):
    """A module that applies `op`, in generic form up to its type, to all of its arguments."""
    arguments = tuple(np.array(argument, order="C") for argument in arguments)
    types = [str(Dense(argument).type) for argument in arguments]
    names = [f"%x{i}" for i in range(len(arguments))]
    parameters = ", ".join(f"{name}: {type}" for name, type in zip(names, types, strict=True))
    outputs = [f"tensor<{result}>" for result in results.split()]
    returned = ", ".join(f"%y#{i}" for i in range(len(outputs)))
    name, _, rest = op.partition(" ")
    text = f"""
        func.func @main({parameters}) -> ({", ".join(outputs)}) {{
          %y:{len(outputs)} = "{name}"({", ".join(names)}) {rest}
              : ({", ".join(types)}) -> ({", ".join(outputs)})
          return {returned} : {", ".join(outputs)}
        }}
        {functions}
    """
    return text, arguments


def _vector(*entries):
    return np.array(entries, np.int64)


_X, _FEATURES = normal(2, 3, 4), [np.abs(normal(3, seed=seed)) for seed in range(4)]
_NORM = "{epsilon = 0.001 : f32, feature_index = 1 : i64}"
_POSITIVE = normal(2, 4, 4) / 4 + 2 * np.eye(4, dtype=np.float32)
_BINARY = "({{^bb0(%a: tensor<f32>, %b: tensor<f32>): %c = stablehlo.{} %a, %b : tensor<f32> \
    stablehlo.return %c : tensor<f32>}})"
_ADD, _ALONE = _BINARY.format("add"), "replica_groups = dense<0> : tensor<1x1xi64>"
_GATHER = """{dimension_numbers = #stablehlo.gather<offset_dims = [1, 2],
    collapsed_slice_dims = [0], start_index_map = [0, 2], index_vector_dim = 1>}"""
_CONVOLUTION = """{dimension_numbers = #stablehlo.conv<[b, f, 0]x[o, i, 0]->[b, f, 0]>,
    batch_group_count = 1 : i64, feature_group_count = 1 : i64}"""
_RAGGED = """{{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1],
    rhs_contracting_dimensions = [{}], lhs_ragged_dimensions = [{}]{}>}}"""
_SCAN = """<{dimension = 1 : i64, is_reverse = true, operandSegmentSizes = array<i32: 1, 1>,
    resultSegmentSizes = array<i32: 1, 1>}> ({
    ^bb0(%a: tensor<2xf32>, %b: tensor<2xf32>):
      %c = stablehlo.add %a, %b : tensor<2xf32>
      stablehlo.return %b, %c : tensor<2xf32>, tensor<2xf32>})"""


def _solve(left, lower, unit, how):
    flags = f"left_side = {left}, lower = {lower}, unit_diagonal = {unit}"
    return f"stablehlo.triangular_solve {{{flags}, transpose_a = #stablehlo<transpose {how}>}}"


def _bits(algorithm, words, result):
    op = f"stablehlo.rng_bit_generator {{rng_algorithm = #stablehlo<rng_algorithm {algorithm}>}}"
    state = np.array([5, 2**64 - 2, 9], np.uint64)[:words]
    return example(op, state, results=f"{words}xui64 {result}")


def _broadcasting(kind):
    name = kind.name.removeprefix("chlo.broadcast_")
    x, y = np.abs(normal(2, 1, 4)).round() + 2, np.abs(normal(3, 1)) + 1
    if name in ("and", "or", "xor") or name.startswith("shift"):
        return example(
            kind.name, integers(-9, 9, 2, 1, 4), integers(0, 9, 3, 1), results="2x3x4xi32"
        )
    if name == "compare":
        op = f"{kind.name} {{comparison_direction = #chlo<comparison_direction LT>}}"
        return example(op, x, 2 * y, results="2x3x4xi1")
    if name == "select":
        return example(kind.name, normal(4) > 0, x, y, results="2x3x4xf32")
    return example(
        kind.name, x, y, results=f"2x3x4x{'complex<f32>' if name == 'complex' else 'f32'}"
    )


# XLA can run these.
JUDGED = {
    "batch_norm_inference": example(
        f"stablehlo.batch_norm_inference {_NORM}", _X, *_FEATURES, results="2x3x4xf32"
    ),
    "batch_norm_training": example(
        f"stablehlo.batch_norm_training {_NORM}",
        _X,
        *_FEATURES[:2],
        results="2x3x4xf32 3xf32 3xf32",
    ),
    "batch_norm_grad": example(
        f"stablehlo.batch_norm_grad {_NORM}",
        *(_X, *_FEATURES[:3], normal(2, 3, 4, seed=1)),
        results="2x3x4xf32 3xf32 3xf32",
    ),
    "broadcast": example(
        "stablehlo.broadcast {broadcast_sizes = array<i64: 5>}", _X, results="5x2x3x4xf32"
    ),
    "dot": example("stablehlo.dot", normal(3, 4), normal(4), results="3xf32"),
    "einsum": example(
        'stablehlo.einsum {einsum_config = "abc,cd->dab"}', _X, normal(4, 5), results="5x2x3xf32"
    ),
    "torch_index_select": example(
        "stablehlo.torch_index_select {dim = 2 : i64, batch_dims = 1 : i64}",
        *(_X, integers(0, 4, 2, 5, 2)),
        results="2x3x5x2xf32",
    ),
    "map": example(
        f"stablehlo.map {_BINARY.format('divide')} {{dimensions = array<i64: 0, 1, 2>}}",
        *(_X, _X + 9),
        results="2x3x4xf32",
    ),
    "get_dimension_size": example(
        "stablehlo.get_dimension_size {dimension = 1 : i64}", _X, results="i32"
    ),
    "cholesky": example("stablehlo.cholesky {lower = true}", _POSITIVE, results="2x4x4xf32"),
    "solve_right": example(
        _solve("false", "true", "false", "TRANSPOSE"), _POSITIVE, _X, results="2x3x4xf32"
    ),
    "solve_adjoint": example(
        _solve("true", "false", "true", "ADJOINT"),
        *(normal(3, 3, dtype=np.complex64), normal(3, 2, dtype=np.complex64)),
        results="3x2xcomplex<f32>",
    ),
    "threefry_narrow": _bits("THREE_FRY", 2, "3x5xui8"),
    "philox_long_state": _bits("PHILOX", 3, "3x7xui32"),
    "constant_like": example("chlo.constant_like {value = 2.5 : f32}", _X, results="2x3x4xf32"),
    "is_inf": example("chlo.is_inf", np.float32([1, -np.inf, np.inf]), results="3xi1"),
    "is_neg_inf": example("chlo.is_neg_inf", np.float32([1, -np.inf, np.inf]), results="3xi1"),
    "is_pos_inf": example("chlo.is_pos_inf", np.float32([1, -np.inf, np.inf]), results="3xi1"),
    "broadcast_dimensions": example(
        "chlo.broadcast_add {broadcast_dimensions = array<i64: 2>}",
        _X,
        _X[0, 0],
        results="2x3x4xf32",
    ),
    "scan": example(f"chlo.scan {_SCAN}", normal(2, 5), normal(2), results="2x5xf32 2xf32"),
    "all_reduce": example(f"stablehlo.all_reduce {_ADD} {{{_ALONE}}}", _X, results="2x3x4xf32"),
    "all_gather": example(
        f"stablehlo.all_gather {{all_gather_dim = 1 : i64, {_ALONE}}}", _X, results="2x3x4xf32"
    ),
    "reduce_scatter": example(
        f"stablehlo.reduce_scatter {_ADD} {{scatter_dimension = 1 : i64, {_ALONE}}}",
        _X,
        results="2x3x4xf32",
    ),
    "all_to_all": example(
        f"""stablehlo.all_to_all {{split_dimension = 0 : i64, concat_dimension = 1 : i64,
            split_count = 1 : i64, {_ALONE}}}""",
        _X,
        results="2x3x4xf32",
    ),
    "collective_permute": example(
        "stablehlo.collective_permute {source_target_pairs = dense<0> : tensor<1x2xi64>}",
        _X,
        results="2x3x4xf32",
    ),
    **{kind.name: _broadcasting(kind) for kind in chlo.PLAIN_OPS},
}

_ROWS = normal(6, 3)
_WINDOWS = np.lib.stride_tricks.sliding_window_view(np.pad(_X, [(0, 0), (0, 0), (1, 0)]), 4, 2)

# XLA cannot run these as they stand, so each comes with NumPy's result.
COMPUTED = {
    "ragged_rows": (
        example(
            f"chlo.ragged_dot {_RAGGED.format(1, 0, ', rhs_group_dimensions = [0]')}",
            *(_ROWS, _X, np.int32([2, 3])),
            results="6x4xf32",
        ),
        np.concatenate([_ROWS[:2] @ _X[0], _ROWS[2:5] @ _X[1], np.zeros((1, 4), np.float32)]),
    ),
    "ragged_sum": (
        example(
            f"chlo.ragged_dot {_RAGGED.format(0, 1, '')}",
            *(_ROWS.T, _ROWS, np.int32([2, 3])),
            results="2x3x3xf32",
        ),
        np.stack([part.T @ part for part in (_ROWS[:2], _ROWS[2:5])]),
    ),
    "partition_id": (example("stablehlo.partition_id", results="ui32"), np.uint32(0)),
    "replica_id": (example("stablehlo.replica_id", results="ui32"), np.uint32(0)),
    "rng": (
        example(
            "stablehlo.rng {rng_distribution = #stablehlo<rng_distribution UNIFORM>}",
            *(np.int8(3), np.int8(4), _vector(2)),
            results="2xi8",
        ),
        np.int8([3, 3]),
    ),
    "unary_einsum": (
        example('stablehlo.unary_einsum {einsum_config = "abc->ca"}', _X, results="4x2xf32"),
        _X.sum(1).T,
    ),
    "dynamic_iota": (
        example(
            "stablehlo.dynamic_iota {iota_dimension = 0 : i64}", _vector(3, 2), results="?x2xi8"
        ),
        np.int8([[0, 0], [1, 1], [2, 2]]),
    ),
    "dynamic_reshape": (
        example("stablehlo.dynamic_reshape", _X, _vector(8, 3), results="?x?xf32"),
        _X.reshape(8, 3),
    ),
    "dynamic_broadcast_in_dim": (
        example(
            "stablehlo.dynamic_broadcast_in_dim {broadcast_dimensions = array<i64: 0>}",
            *(_X[0, 0], _vector(4, 3)),
            results="4x?xf32",
        ),
        np.tile(_X[0, 0], (3, 1)).T,
    ),
    "real_dynamic_slice": (
        example(
            "stablehlo.real_dynamic_slice",
            *(_X[0], _vector(1, 0), _vector(3, 4), _vector(1, 3)),
            results="?x?xf32",
        ),
        _X[0, 1:, ::3],
    ),
    "dynamic_pad": (
        example(
            "stablehlo.dynamic_pad",
            *(np.int8([1, 2, 3]), np.int8(9), _vector(-1), _vector(2), _vector(1)),
            results="?xi8",
        ),
        np.int8([9, 2, 9, 3, 9, 9]),
    ),
    "dynamic_gather": (
        example(
            f"stablehlo.dynamic_gather {_GATHER}",
            *(_X, _vector([1, 0], [0, 9]), _vector(1, 3, 2)),
            results="2x?x?xf32",
        ),
        np.stack([_X[1, :, :2], _X[0, :, 2:]]),
    ),
    "dynamic_conv": (
        example(
            f"stablehlo.dynamic_conv {_CONVOLUTION}", _X, _X, _vector([1, 0]), results="2x2x?xf32"
        ),
        np.einsum("bfpw,ofw->bop", _WINDOWS, _X),
    ),
    "set_dimension_size": (
        example(
            "stablehlo.set_dimension_size {dimension = 1 : i64}",
            _X,
            np.int32(2),
            results="2x?x4xf32",
        ),
        _X[:, :2],
    ),
    "collective_broadcast": (
        example(f"stablehlo.collective_broadcast {{{_ALONE}}}", _X, results="2x3x4xf32"),
        _X,
    ),
}
