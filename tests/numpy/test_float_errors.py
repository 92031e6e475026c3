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
