import numpy as np
import pytest

import plait
import plait.numpy as xp


@pytest.mark.parametrize("function", [xp.seterr, xp.errstate])
@pytest.mark.parametrize("settings", [{"all": "raise"}, {"over": "ignore", "divide": "call"}])
def test_a_request_to_act_on_an_error_is_refused(function, settings):
    before = np.geterr()
    with pytest.raises(plait.PlaitError, match="does not detect"):
        function(**settings)
    assert np.geterr() == before


def test_other_settings_reach_numpy():
    before = xp.seterr(under="warn")
    with xp.errstate(divide="ignore"):
        assert (np.geterr()["under"], np.geterr()["divide"]) == ("warn", "ignore")
    xp.seterr(**before)
    assert np.geterr() == before


@pytest.mark.parametrize(
    "function", [lambda x: x * x, xp.exp, xp.sum, lambda x: x @ x, lambda x: x.astype(xp.float32)]
)
def test_arithmetic_is_refused_while_numpy_is_set_to_raise(function):
    x, jitted = xp.asarray([1e300, 1e300]), plait.jit(function)
    jitted(x)
    for form in (function, jitted):
        with np.errstate(over="raise"), pytest.raises(plait.PlaitError, match="over='raise'"):
            form(x)
        with np.errstate(all="ignore"):
            assert form(x).dtype.kind == "f"


def test_a_library_may_read_arrays_while_numpy_is_set_to_raise():
    x = xp.asarray([1e300, 2.0])
    pending = x * x
    with np.errstate(all="raise"):
        assert np.asarray(pending[::-1]).tolist() == [4, np.inf]
        assert xp.isfinite(x).all() and x.max() > 0 and x.copy()[[1]].tolist() == [2]
