"""The ops that are spelled out to save gates, simulated on every selector or amount."""

import pytest
from support.circuits import by_verilog, function_of, interpreted, needs

import plait


@needs("iverilog")
@pytest.mark.parametrize(("count", "amount_bits"), [(1, 2), (2, 1), (5, 2), (8, 3), (11, 6)])
def test_shifts(count, amount_bits):
    word = f"bits[{count}]"
    module = function_of(
        f"x: {word}, n: bits[{amount_bits}]",
        "low: bits[1] = bit_slice(x, start=0, width=1)",
        f"narrow: {word} = zero_ext(low, new_bit_count={count})",
        *[f"by_{op}: {word} = {op}(x, n)" for op in ("shll", "shrl", "shra")],
        f"spread: {word} = shll(narrow, n)",
        f"y: bits[{4 * count}] = concat(by_shll, by_shrl, by_shra, spread)",
    )
    inputs = [[x % (1 << count), n] for x in (0x5B7, 0x249) for n in range(1 << amount_bits)]
    assert by_verilog(module, inputs) == interpreted(module, inputs)


@needs("iverilog")
@pytest.mark.parametrize(("count", "from_low_end"), [(8, "true"), (10, "false")])
def test_counts_of_zeros(count, from_low_end):
    module = function_of(
        f"x: bits[{count}]",
        f"first: bits[{count + 1}] = one_hot(x, lsb_prio={from_low_end})",
        "y: bits[4] = encode(first)",
    )
    inputs = [[x] for x in range(1 << count)]
    assert by_verilog(plait.transform(module, "optimize"), inputs) == interpreted(module, inputs)
