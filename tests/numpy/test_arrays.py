import copy
import pickle

import numpy as np
import pytest
from support.arrays import assert_same, normal

import plait.numpy as xp

DATA = normal(2, 3)


def test_numpy_operands_stay_lazy():
    x = xp.asarray(DATA)
    for result in (DATA + x, np.float32(2) * x, np.sin(x), DATA @ x.T, x > DATA, np.sum(x, axis=0)):
        assert isinstance(result, xp.Array) and result.node.value is None
    assert_same([np.mean(x), np.var(x, ddof=1), np.clip(x, 0, 1)], [
        DATA.mean(), DATA.var(ddof=1), DATA.clip(0, 1)
    ])  # fmt: skip


def test_other_numpy_functions_get_the_value():
    x, total = xp.asarray(DATA) + 0, np.zeros((2, 3))
    total += x
    assert (total == DATA).all()
    assert (np.add.reduce(x) == DATA.sum(0)).all() and (np.spacing(x) == np.spacing(DATA)).all()


def test_asarray_is_free_and_read_only_and_array_is_a_copy():
    x = xp.asarray(DATA) * 2
    shared, own = np.asarray(x), np.array(x)
    assert np.shares_memory(shared, np.asarray(x.T)) and not shared.flags.writeable
    own[:] = 0
    assert_same(x, DATA * 2)


def test_any_layout_and_byte_order_is_read():
    for source in (DATA.T, DATA[:, ::-2], DATA.astype(">f8"), DATA.tolist(), memoryview(DATA)):
        assert_same(xp.asarray(source) + 1, np.asarray(source) + 1)


def test_dlpack_in_both_directions():
    x = xp.from_dlpack(DATA)
    assert (np.from_dlpack(x.T * 2) == DATA.T * 2).all()
    assert np.shares_memory(np.from_dlpack(x), np.asarray(x))
    assert np.shares_memory(np.asarray(xp.from_dlpack(DATA, copy=False)), DATA)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_are_independent(clone):
    x = xp.asarray(DATA) + 1
    other = clone(x[::-1])
    x[0] = 0
    other[0, 0] = DATA[1, 0] + 1
    assert_same(other, DATA[::-1] + 1)


def test_text():
    assert repr(xp.arange(3) * 2) == "Array([0, 2, 4], dtype=int64)"
    assert repr(xp.ones((0, 2))) == "Array([], shape=(0, 2), dtype=float64)"
    assert (str(xp.arange(2.0)), f"{xp.asarray(0.126):.2f}") == ("[0. 1.]", "0.13")


def test_python_protocols():
    x = xp.arange(4)
    assert [int(item) for item in x] == x.tolist() == [0, 1, 2, 3]
    assert (None in x, "2" in x) == (False, False)
    assert (len(x), 2 in x, 7 in x, "abcd"[x[2]], round(x.mean())) == (4, True, False, "c", 2)
    assert (x == "text") is False
    with pytest.raises(TypeError):
        hash(x)


def test_the_namespace_describes_itself():
    info = xp.ones(1).__array_namespace__(api_version="2025.12").__array_namespace_info__()
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert info.default_dtypes()["real floating"] == xp.ones(1).dtype
    assert xp.finfo(xp.complex64).eps == 2.0**-23 and xp.iinfo(xp.int8).min == -128


def test_a_star_import_leaves_the_users_modules_alone():
    names = {}
    exec("import numpy, random\nfrom plait import *\nfrom plait import numpy as xp", names)
    assert (names["numpy"], names["xp"], names["random"].__name__) == (np, xp, "random")
    assert names["jit"].__name__ == "jit"
