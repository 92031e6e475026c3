"""Index arithmetic at sizes that only a GPU holds. Just two blocks of each kernel are run."""

import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.agreement import assert_agree
from support.gpu_programs import gpu_program, kernels_of, module_of
from support.gpu_threads import HostKernel

import plait
from plait.backend.cuda.unit import ThreadCode


def only_kernel(function, shape, dtype=np.uint8):
    (kernel,) = kernels_of(module_of(function, jax.ShapeDtypeStruct(shape, dtype)))
    return kernel


def untouched(shape):
    """Zeros in a sparse file, which take no room until they are written to."""
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.uint8, "w+", shape=shape)


def run_end_blocks(kernel, result, x):
    addresses = [(result, x)[number].ctypes.data for number in kernel.buffers]
    run = HostKernel(kernel.text)
    for block in (0, kernel.blocks - 1):
        run(range(block, block + 1), [kernel.length, *addresses])


@pytest.mark.parametrize(
    ("length", "bits"), [((1 << 31) - 5003, 32), ((1 << 31) - 1, 64), ((1 << 32) + 4099, 64)]
)
def test_indices_are_as_wide_as_they_must_be(length, bits):
    kernel, x, result = only_kernel(lambda x: x + 1, (length,)), *map(untouched, [length] * 2)
    x[-20:] = np.arange(20)
    run_end_blocks(kernel, result, x)
    assert result[-20:].tolist() == list(range(1, 21))
    assert f"udiv i{bits}" in kernel.text


def test_the_last_row_of_a_huge_reduction():
    shape = (5_000_001, 1000)
    kernel = only_kernel(lambda x: jnp.max(x, 1), shape)
    x, result = untouched(shape), untouched(shape[0])
    x[-1, 997] = 9
    run_end_blocks(kernel, result, x)
    assert result[-2:].tolist() == [0, 9]


def test_the_last_tile_of_a_huge_transpose():
    shape = (70_003, 66_005)
    x, result = untouched(shape), untouched(shape[::-1])
    x[-3:, -2:] = np.arange(6).reshape(3, 2)
    run_end_blocks(only_kernel(jnp.transpose, shape), result, x)
    np.testing.assert_array_equal(result[-2:, -3:], x[-3:, -2:].T)


def test_arrays_of_another_length_reuse_the_code():
    short, long = (only_kernel(jax.nn.softmax, (n, 300), np.float32) for n in (20_000, 35_001))
    assert short.text == long.text
    assert (short.length, long.length) == (20_000, 35_001)


def test_a_large_use_of_a_sum_is_not_left_to_one_block():
    shapes = [jax.ShapeDtypeStruct((n,), np.float32) for n in (500, 1 << 24)]
    total, use = kernels_of(module_of(lambda x, y: y - x.sum(), *shapes))
    assert (total.blocks, use.blocks) == (1, (1 << 24) // 2048)


@pytest.mark.usefixtures("fake_gpu")
@pytest.mark.parametrize("name", ["rows in several warps", "transpose"])
def test_the_emulator_notices_a_missing_barrier(name, monkeypatch):
    monkeypatch.setattr(ThreadCode, "barrier", lambda code: None)
    module, arguments = gpu_program(name)
    expected = plait.compile(module, "interpreter")(*arguments)
    with pytest.raises(AssertionError, match="Not equal"):
        assert_agree(plait.compile(module, "cuda")(*arguments), expected)
