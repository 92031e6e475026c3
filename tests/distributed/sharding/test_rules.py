import math
import re

import jax
import jax.numpy as jnp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from support.shardy import run, shardy

import plait
from plait.dialects import chlo, sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.sharding.flows import FLOWS
from plait.distributed.sharding.rules import RULES, rule_for

WITHOUT_RULES = {
    "no tensor operand, or no data": "constant iota create_token after_all partition_id replica_id "
    "rng send recv infeed outfeed get_dimension_size tuple get_tuple_element",
    "shapes are operands": "dynamic_iota dynamic_reshape dynamic_broadcast_in_dim dynamic_pad "
    "real_dynamic_slice dynamic_gather dynamic_conv set_dimension_size",
    "by target or by callee": "custom_call composite",
    "deprecated": "einsum unary_einsum torch_index_select",
    "depends on the data": "ragged_dot scan",
}


def test_the_ops_without_a_rule_are_known():
    kinds = [*hlo.OPS.values(), *chlo.OPS.values()]
    lacking = {k.name.partition(".")[2] for k in kinds if k not in RULES and k not in FLOWS}
    assert lacking <= set(" ".join(WITHOUT_RULES.values()).split())


def many_ops(x, image, kernel, indices):
    pooled = lambda v: lax.reduce_window(v, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")  # noqa: E731
    square = x[:, :4, :4]
    return (
        jnp.einsum("bij,bkj->bki", x, x).sum(1),
        lax.conv_general_dilated(image, kernel, (2, 1), "SAME", feature_group_count=2),
        jax.grad(lambda v: pooled(v).sum())(image),
        pooled(image),
        x[indices],
        jax.vmap(lambda row, i: row[i, :3])(x, indices),
        x.at[indices].add(x),
        x.at[indices, :2].set(1),
        lax.dynamic_update_slice(x, square, (indices[1], indices[0], indices[1])),
        lax.dynamic_slice(x, (indices[1], indices[0], indices[1]), (2, 2, 6)),
        jnp.concatenate([x, x[:, ::-1]], 1),
        jnp.roll(x, 1, 2),
        jnp.pad(x, ((0, 0), (1, 1), (0, 0))),
        lax.sort(x, dimension=1),
        jnp.fft.rfft(x),
        lax.bitcast_convert_type(x, jnp.uint8),
        lax.rng_bit_generator(jnp.zeros(4, jnp.uint32), (2, 3)),
        jnp.where(x > 0, x, x[:1, :, :1]),
    )


def written_rules(module):
    return [(op.kind, str(op.attributes.get(sdy.SHARDING_RULE))) for op in module.walk()]


@pytest.mark.parametrize("conservative", ["false", "true"])
def test_rules_agree_with_shardy(conservative):
    shapes = (2, 4, 6), (2, 4, 8, 8), (6, 2, 3, 3)
    arguments = [jnp.zeros(shape, jnp.float32) for shape in shapes]
    text = jax.jit(many_ops).lower(*arguments, jnp.zeros(2, jnp.int32)).as_text()
    name = f"sdy-populate-op-sharding-rules{{conservative-propagation={conservative}}}"
    theirs = plait.parse(shardy(text, f"func.func({name})"))
    assert written_rules(run(text, name)) == written_rules(theirs)


def tensor(shape):
    return f"tensor<{''.join(f'{n}x' for n in shape)}f32>"


def function_of(op, attributes, operands, results):
    names = ", ".join(f"%a{i}" for i in range(len(operands)))
    parameters = ", ".join(f"%a{i}: {tensor(shape)}" for i, shape in enumerate(operands))
    types = [", ".join(map(tensor, shapes)) for shapes in (operands, results)]
    return f"""func.func @main({parameters}) {{
        %r:{len(results)} = "{op}"({names}) {{{attributes}}} : ({types[0]}) -> ({types[1]})
        return }}"""


@given(st.lists(st.sampled_from([1, 2, 3, 4, 5]), min_size=1, max_size=6), st.randoms())
def test_reshapes_agree_with_shardy(factors, random):
    def shape():
        cuts = sorted(random.choices(range(len(factors) + 1), k=2))
        order = random.sample(factors, len(factors))
        return [math.prod(order[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    text = function_of("stablehlo.reshape", "", [shape()], [shape()])
    theirs = shardy(text, "func.func(sdy-populate-op-sharding-rules)")
    assert f"<{rule_for(next(plait.parse(text).walk()))}>" in theirs


LEFT = "left_side = {}, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose {}>"


@pytest.mark.parametrize(
    ("op", "attributes", "operands", "results"),
    [
        ("cholesky", "lower = true", [(2, 3, 3)], [(2, 3, 3)]),
        ("dot", "", [(2, 3), (3,)], [(2,)]),
        ("triangular_solve", LEFT.format("true", "TRANSPOSE"), [(3, 3), (3, 5)], [(3, 5)]),
        ("triangular_solve", LEFT.format("false", "NO_TRANSPOSE"), [(3, 3), (5, 3)], [(5, 3)]),
        ("custom_call", 'call_target_name = "Qr"', [(2, 5, 3)], [(2, 5, 3), (2, 3)]),
        ("custom_call", 'call_target_name = "Eigh"', [(2, 3, 3)], [(2, 3, 3), (2, 3)]),
        ("custom_call", 'call_target_name = "mhlo.topk"', [(2, 9)], [(2, 3), (2, 3)]),
    ],
)
def test_rarer_rules_agree_with_shardy(op, attributes, operands, results):
    text = function_of(f"stablehlo.{op}", attributes, operands, results)
    theirs = shardy(text, "func.func(sdy-populate-op-sharding-rules)")
    (expected,) = re.findall(r"op_sharding_rule<(.*\})>", theirs)
    assert str(rule_for(next(plait.parse(text).walk()))) == expected


@pytest.mark.parametrize(
    ("op", "attributes", "operands", "results", "rule"),
    [
        ("chlo.broadcast_add", "", [(2, 1), (3,)], [(2, 3)], "([i, k], [j])->([i, j])"),
        ("chlo.erf", "", [(2, 3)], [(2, 3)], "([i, j])->([i, j])"),
        (
            "stablehlo.batch_norm_training",
            "epsilon = 0.1 : f32, feature_index = 1",
            [(2, 3), (3,), (3,)],
            [(2, 3), (3,), (3,)],
            "([i, j], [j], [j])->([i, j], [j], [j]) {i=2, j=3} need_replication={i}",
        ),
        ("stablehlo.custom_call", 'call_target_name = "Qr"', [(2,)], [(2,)], "None"),
        ("stablehlo.custom_call", 'call_target_name = "mhlo.erf"', [(2, 2)], [(4,)], "None"),
        ("stablehlo.reshape", "", [(0, 2)], [(0,)], "None"),
    ],
)
def test_rules_that_shardy_lacks(op, attributes, operands, results, rule):
    (made,) = plait.parse(function_of(op, attributes, operands, results)).walk()
    assert str(rule_for(made)).startswith(rule)
