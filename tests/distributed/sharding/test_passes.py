"""Random programs: every pass keeps their values, and propagation agrees with the real Shardy."""

import numpy as np
import pytest
from support.shardy import RandomProgram, dataflow, run, shardy, values_of

import plait
from plait.dialects import sdy
from plait.distributed.sharding.passes import PASSES


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sdy-basic-propagate", ""),
        ("sdy-basic-propagate", "conservative-propagation=true"),
        ("sdy-aggressive-propagate", ""),
        ("sdy-aggressive-propagate", "propagation-strategy=basic-then-aggressive"),
        ("sdy-op-priority-propagate", ""),
        ("sdy-user-priority-propagate", ""),
        ("sdy-propagation-pipeline", ""),
    ],
)
def test_propagation_agrees_with_shardy(name, options):
    for seed in range(20):
        text = RandomProgram(seed, control_flow=False, priorities="user" in name).text
        ours = run(text, f"{name}{{{options} allow-sideways=true}}")
        assert dataflow(ours) == dataflow(plait.parse(shardy(text, f"{name}{{{options}}}"))), seed


@pytest.mark.parametrize("options", ["", "dedup-functions-fully=true"])
def test_calls_and_loops_agree_with_shardy_but_for_ties(options):
    """Which of two equal claims on a loop's value wins is not specified, and may differ."""
    name, agreed = "sdy-propagation-pipeline", 0
    for seed in range(30):
        text = RandomProgram(seed).text
        ours = run(text, f"{name}{{{options} allow-sideways=true}}")
        agreed += dataflow(ours) == dataflow(plait.parse(shardy(text, f"{name}{{{options}}}")))
    assert agreed >= 28


def test_full_explicit_reshards_agree_with_shardy():
    name = "sdy-insert-explicit-reshards{enable-full-version=true}"
    for seed in range(60):
        text = RandomProgram(seed, control_flow=False).text
        text = str(run(text, "sdy-propagation-pipeline"))
        # Shardy's choice for these two depends on the reshards that it has inserted before them.
        if "propagation_barrier" not in text and "concatenate" not in text:
            theirs = plait.parse(shardy(text, f"func.func({name})"))
            assert dataflow(run(text, name)) == dataflow(theirs), seed


@pytest.mark.parametrize("name", PASSES)
def test_every_pass_keeps_the_values(name):
    for seed in range(3):
        text = RandomProgram(seed, priorities=True).text
        before, after = values_of(plait.parse(text)), values_of(run(text, name))
        np.testing.assert_array_equal(after, before)


def test_the_pipeline_leaves_only_closed_shardings_and_final_ops():
    final = {sdy.CONSTANT, sdy.RESHARD, sdy.PROPAGATION_BARRIER}
    for seed in range(10):
        module = run(RandomProgram(seed, priorities=True).text, "sdy-propagation-pipeline")
        assert {op.kind for op in module.walk() if op.kind.name in sdy.OPS} <= final
        for function in module.functions.values():
            assert all(s.is_closed for s in sdy.value_shardings(function).values())
