import numpy as np
import pytest
from jax import lax
from support.jax_programs import normal
from support.library_calls import assert_as_interpreted, assert_same_bits, exported, with_ties


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1,), 1), ((7,), 1), ((301, 130), 1), ((301, 130), 2), ((3, 40, 30, 21), 3)],
)
def test_every_kind_of_transform(shape, axes, dtype):
    def function(x, y):
        z, lengths = lax.complex(x, y), shape[-axes:]
        half = z[..., : shape[-1] // 2 + 1]
        inputs = {"FFT": z, "IFFT": z, "RFFT": x, "IRFFT": half}
        return [
            lax.fft(operand, getattr(lax.FftType, how), lengths) for how, operand in inputs.items()
        ]

    assert_as_interpreted(*exported(function, *normal(2, *shape, dtype=dtype)))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_integers_are_sorted_along_any_axis(axis):
    x = with_ties(3, 4, 5, dtype=np.int64)
    assert_same_bits(*exported(lambda x: lax.sort(x, axis), x))
