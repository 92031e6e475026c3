"""Large arrays stay whole through the optimiser and in generated code."""

import random

import pytest
from support.circuits import compiled, count, function_of, fuzz, interpreted, random_inputs

import plait
from plait.dialects import bits
from plait.hardware.codegen import batch_kernel

MEMORY = "words: bits[7][200], other: bits[7][200], i: bits[8], j: bits[8], x: bits[7], s: bits[2]"


def optimised(module):
    """The optimised module, which like the original must run as the interpreter does."""
    result, inputs = plait.transform(module, "optimize"), random_inputs(module, 40)
    wanted = interpreted(module, inputs)
    assert interpreted(plait.parse(str(result)), inputs) == wanted
    assert compiled(module, inputs) == wanted
    assert compiled(result, inputs) == wanted
    return result


@pytest.mark.parametrize("seed", range(600, 612))
def test_random_functions_when_nearly_every_array_is_large(seed, monkeypatch):
    monkeypatch.setattr("plait.hardware.opt.aggregates.LARGE_ARRAY", 2 + seed % 2)
    monkeypatch.setattr("plait.hardware.codegen.LOOP_LIMIT", 0)
    fuzz(seed, "optimiser", "cpu", moves=["memory"] * 3 + ["aggregate", "binary", "call"])


@pytest.mark.parametrize("seed", range(8))
def test_random_choices_among_reads_of_tables(seed, monkeypatch):
    monkeypatch.setattr("plait.hardware.opt.aggregates.LARGE_ARRAY", 2)
    fuzz(seed, "optimiser", moves=["lookups", "lookups", "binary"])


def test_a_choice_between_two_tables_at_one_index():
    rng = random.Random(0)
    module = function_of(
        "i: bits[6], s: bits[1]",
        *[f"{t}: bits[6][64] = literal(value={rng.sample(range(64), 64)})" for t in "ab"],
        "p: bits[6] = array_index(a, indices=[i])",
        "q: bits[6] = array_index(b, indices=[i])",
        "y: bits[6] = sel(s, cases=[p, q])",
    )
    assert count(optimised(module), bits.ARRAY_INDEX) == 2


def test_a_write_and_a_read_are_one_op_each():
    module = function_of(
        MEMORY,
        "written: bits[7][200] = array_update(words, x, indices=[i])",
        "y: bits[7] = array_index(written, indices=[j])",
    )
    assert [op.kind for op in optimised(module).walk()] == [bits.ARRAY_UPDATE, bits.ARRAY_INDEX]


def test_a_choice_among_writes_is_one_write():
    module = function_of(
        MEMORY,
        "first: bits[7][200] = array_update(words, x, indices=[i])",
        "third: bits[7][200] = array_update(words, x, indices=[j])",
        "y: bits[7][200] = priority_sel(s, cases=[first, words], default=third)",
    )
    result = optimised(module)
    assert (count(result, bits.ARRAY_UPDATE), count(result, bits.ARRAY, bits.ARRAY_INDEX)) == (1, 0)


def test_a_choice_between_unrelated_arrays_takes_few_ops():
    module = function_of(
        MEMORY,
        "chosen: bits[7][200] = sel(s, cases=[words, other], default=words)",
        "y: bits[7][200] = array_update(chosen, x, indices=[j])",
    )
    assert len(list(optimised(module).walk())) < 10


def test_a_choice_between_arrays_of_the_largest_type_can_be_read_back():
    type = "bits[1024][1024]"
    module = function_of(f"a: {type}, b: {type}, s: bits[1]", f"y: {type} = sel(s, cases=[a, b])")
    printed = plait.parse(str(plait.transform(module, "optimize")))
    assert interpreted(printed, [[5, 7, 0], [5, 7, 1]]) == [5, 7]


def test_the_old_array_can_be_read_after_a_write():
    module = function_of(
        MEMORY,
        "a: bits[7][200] = array_update(words, x, indices=[i])",
        "b: bits[7][200] = array_update(a, x, indices=[j])",
        "k: bits[7] = array_index(b, indices=[x])",
        "old: bits[7] = array_index(a, indices=[k])",
        "y: (bits[7], bits[7][200]) = tuple(old, b)",
    )
    optimised(module)


@pytest.mark.parametrize(("order", "arrays"), [("written, b", 2), ("b, written", 4)])
def test_a_loop_writes_in_place_even_if_it_swaps_its_arrays(order, arrays):
    pair = "(bits[7][200], bits[7][200])"
    body = f"""fn step(t: bits[16], state: {pair}, x: bits[7]) -> {pair} {{
      a: bits[7][200] = tuple_index(state, index=0)
      b: bits[7][200] = tuple_index(state, index=1)
      at: bits[7] = array_index(b, indices=[t])
      old: bits[7] = array_index(a, indices=[at])
      new: bits[7] = add(old, x)
      written: bits[7][200] = array_update(a, new, indices=[at])
      ret following: {pair} = tuple({order})
    }}"""
    module = function_of(
        MEMORY,
        f"both: {pair} = tuple(words, other)",
        f"y: {pair} = counted_for(both, trip_count=301, body=step, invariant_args=[x])",
        before=body,
    )
    inputs = random_inputs(module, 4)
    assert compiled(module, inputs) == interpreted(module, inputs)
    assert batch_kernel(module).scratch_bytes == 200 * arrays


def test_a_constant_table_is_read_by_vector_code_and_bounds_its_entries():
    entries = random.Random(0).choices(range(100), k=200)
    module = function_of(
        "i: bits[8]",
        f"table: bits[32][200] = literal(value={entries})",
        "entry: bits[32] = array_index(table, indices=[i])",
        "y: bits[32] = umul(entry, entry)",
    )
    (product,) = [op for op in optimised(module).walk() if op.kind is bits.UMUL]
    assert bits.width(product.result) == 14
    assert batch_kernel(module).lanes > 1
