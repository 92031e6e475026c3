import numpy as np
import pytest
from jax import lax
from support.jax_programs import normal
from support.library_calls import assert_as_interpreted, exported, library_ops


@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((2, 1), 2, np.float32),
        ((3, 256), 1, np.float32),
        ((30,), 1, np.float32),
        ((3, 6, 8, 5), 3, np.float64),
    ],
)
@pytest.mark.parametrize("how", ["FFT", "IFFT", "RFFT", "IRFFT"])
def test_transforms_in_a_loop_need_no_calls(how, shape, axes, dtype):
    def transform(parts):
        z = lax.complex(*parts)
        operand = {"RFFT": parts[0], "IRFFT": z[..., : shape[-1] // 2 + 1]}.get(how, z)
        return lax.fft(operand, getattr(lax.FftType, how), shape[-axes:])

    text, arguments = exported(lambda x: lax.map(transform, x), normal(4, 2, *shape, dtype=dtype))
    assert not library_ops(text)
    assert_as_interpreted(text, arguments, ulps=8)
