"""Records that are read and written by shuffles or by transposition."""

import ml_dtypes
import numpy as np
import pytest
from support.fences import assert_matches_within_fences
from support.kernels import whole_numbers

from plait.backend.control.instructions import KernelCall
from plait.backend.cpu import memory, nest, schedule

DTYPES = [np.int8, np.int16, np.float16, ml_dtypes.bfloat16, np.float32, np.int64, np.complex128]


@pytest.fixture(autouse=True)
def tuned(override):
    override(schedule, _LEAST_TUNED_CYCLES=0)
    override(nest, _LEAST_HOT_CYCLES=0)


@pytest.fixture
def reads(calls_to):
    """Gives the step, the fields and the use of a mask, for each read of records so far."""
    calls = calls_to(memory, "read_fields")
    return lambda: {(step, tuple(fields), mask is not None) for *_, step, fields, mask in calls}


def alternating_sum(parts):
    return parts[0] if len(parts) == 1 else parts[0] - alternating_sum(parts[1:])


def assert_reads_fields(step, fields, count, dtype, view=lambda m, x: x):
    """The array ends with the last field, so the last record is short of the others."""
    x = whole_numbers((count - 1) * step + fields[-1] + 1, dtype=dtype)
    assert_matches_within_fences(
        lambda m, x: alternating_sum([view(m, x[field::step]) for field in fields]), x
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("step", "fields"), [(2, (0,)), (3, (0, 1, 2)), (4, (0, 2))])
@pytest.mark.parametrize("is_masked", [False, True])
def test_short_records_are_shuffled_apart(step, fields, dtype, is_masked, reads, override):
    override(KernelCall, is_in_place=lambda _: is_masked)
    assert_reads_fields(step, fields, 131, dtype)
    assert (step, fields, False) in reads()
    assert {(read[0], read[2]) for read in reads()} == {(step, False), (step, is_masked)}


@pytest.mark.parametrize(
    ("level", "dtype", "step", "fields"),
    [
        ("avx512", np.float32, 16, tuple(range(16))),
        ("avx512", np.float32, 11, (0, 3, 4, 8)),
        ("avx512", np.int8, 5, (0, 1, 2, 3, 4)),
        ("avx512", np.int8, 6, (0, 1, 2, 3, 4, 5)),
        ("avx512", np.int8, 10, (0, 1)),
        ("avx512", np.int8, 16, (0, 5, 6, 15)),
        ("avx2", np.int16, 8, (0, 3)),
        ("avx512", np.float64, 40, (0, 1, 2)),
        ("avx2", np.int16, 7, (0, 5)),
        ("avx2", np.float32, 6, (0, 1, 2, 3, 4, 5)),
        ("sse", np.int32, 9, (0, 1, 2)),
    ],
)
def test_long_records_are_transposed(level, dtype, step, fields, reads, use_processor):
    use_processor(level)
    assert_reads_fields(step, fields, 128, dtype)
    assert reads() == {(step, fields, False)}


@pytest.mark.parametrize(("step", "fields"), [(2, (0,)), (3, (0, 1)), (6, (0, 1, 3))])
@pytest.mark.parametrize(
    "view",
    [lambda m, x: m.flip(x), lambda m, x: m.roll(x, 70), lambda m, x: m.pad(x, (70, 3))],
    ids=["backwards", "in runs", "padded"],
)
def test_records_under_a_view(step, fields, view, reads):
    assert_reads_fields(step, fields, 256, np.int32, view)
    assert step in {step for step, *_ in reads()}


@pytest.mark.parametrize("level", ["avx2", "sse"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("fields", [(0,), (0, 1), (0, 2), (0, 1, 2)])
def test_pixels_that_are_widened_are_read_as_words(fields, dtype, level, calls_to, use_processor):
    def function(m, x):
        return alternating_sum([m.astype(x[field::3], m.int32) for field in fields])

    use_processor(level)
    calls = calls_to(memory, "read_pixels")
    assert_matches_within_fences(function, whole_numbers(3 * 130 + fields[-1] + 1, dtype=dtype))
    assert calls


def test_a_guard_that_differs_between_lanes_masks_whole_records(reads):
    def function(m, x):
        padded = m.pad(x, ((5, 3), (0, 0)))
        return padded[:, 0] - padded[:, 2]

    assert_matches_within_fences(function, whole_numbers(56, 3))
    assert reads() == {(3, (0, 2), True)}


@pytest.mark.parametrize(
    ("level", "dtype", "count"),
    [
        ("avx512", np.int8, 2),
        ("avx512", np.float16, 3),
        ("avx512", np.complex128, 4),
        ("avx512", np.float32, 5),
        ("avx512", np.int16, 6),
        ("avx2", np.int32, 7),
        ("sse", np.float32, 3),
        ("sse", np.float64, 5),
    ],
)
def test_whole_records_are_written(level, dtype, count, calls_to, use_processor):
    def function(m, x, y):
        return m.stack([x, -x, y, x - y][:count], axis=1) if count <= 4 else x[:, None] - y[:count]

    use_processor(level)
    writes = calls_to(memory, "write_fields")
    arrays = [whole_numbers(131, dtype=dtype, seed=seed) for seed in (0, 1)]
    assert_matches_within_fences(function, *arrays)
    assert {len(values) for _, values, _ in writes} == {count}
