"""Lazy arrays, jitted functions, meshes and pipelines on the GPU, and sharing with others."""

import threading
import weakref

import numpy as np
import pytest
from support.fake_cupy import Array as ForeignArray

import plait
import plait.numpy as xp
from plait.backend.codegen.object_code import compiling
from plait.driver import cuda
from plait.frontend.lazy import cuts
from plait.frontend.lazy.nodes import concrete
from plait.runtime.cuda.arrays import DeviceArray
from plait.runtime.cuda.device import gpu

X = np.arange(48.0).reshape(6, 8)

pytestmark = pytest.mark.filterwarnings("error")


def is_on_gpu(x):
    plait.block(x)
    return x.device == "cuda" and type(x.node.value) is DeviceArray


def test_arrays_stay_on_the_gpu_until_they_are_read(fake_gpu):
    x, double = xp.asarray(X, device="cuda"), plait.jit(lambda x: x * 2)
    for _ in range(3):
        x = double(x + 0.5)
        x[0, 1:] = x[1, :-1]
    assert (fake_gpu.counts["uploads"], fake_gpu.counts["downloads"]) == (3, 0)
    expected = X
    for _ in range(3):
        expected = (expected + 0.5) * 2
        expected[0, 1:] = expected[1, :-1]
    np.testing.assert_array_equal(x, expected)


def test_block_waits(fake_gpu):
    y = plait.jit(xp.negative)(xp.asarray(X, device="cuda"))
    assert fake_gpu.null.queue
    plait.block(y)
    assert not fake_gpu.null.queue
    launches = fake_gpu.counts["launches"]
    plait.block(y * 2.5)
    assert (fake_gpu.null.queue, fake_gpu.counts["launches"]) == ([], launches + 1)


def test_a_thread_that_waits_for_the_gpu_lets_its_holder_compile(fake_gpu, monkeypatch):
    planned, x = threading.Event(), xp.asarray(X, device="cuda")
    monkeypatch.setattr(cuda, "serial_work", lambda plan: planned.set() or ())
    other = threading.Thread(target=plait.jit(xp.negative), args=(x,))
    with gpu().active():
        other.start()
        assert planned.wait(30) and compiling.acquire(timeout=30)
        compiling.release()
    other.join()


def test_a_short_expression_of_large_arrays_is_never_weighed(fake_gpu, monkeypatch):
    monkeypatch.setattr(cuts, "_exact_weight", lambda graph: pytest.fail("it was weighed"))
    x = xp.Array(concrete(DeviceArray(gpu(), 0, (1 << 25,), X.dtype, None)))
    assert (x * x + x * 2 - x).node.value is None


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize(
    "make",
    [
        lambda xp, **device: xp.zeros((2, 3), **device),
        lambda xp, **device: xp.full((), 4, **device),
        lambda xp, **device: xp.arange(5, **device),
        lambda xp, **device: xp.linspace(0, 1, 5, **device),
        lambda xp, **device: xp.eye(3, **device),
        lambda xp, **device: xp.asarray(2.5, **device),
        lambda xp, **device: xp.ones_like(xp.asarray(X, **device)),
        lambda xp, **device: xp.asarray(X, **device)[1:, ::2] + xp.asarray(X[1:, :4]),
    ],
)
def test_an_array_made_for_the_gpu_is_there(make):
    x = make(xp, device="cuda")
    assert x.device == "cuda"
    assert is_on_gpu(x)
    back = x.to_device("cpu")
    assert back.device == "cpu"
    np.testing.assert_array_equal(back, make(np), strict=True)


@pytest.mark.usefixtures("any_gpu")
def test_the_variable_makes_the_gpu_the_default(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cuda")
    info = xp.__array_namespace_info__()
    assert (info.default_device(), info.devices()) == ("cuda", ("cpu", "cuda"))
    assert all(map(is_on_gpu, [xp.asarray(X), xp.ones(3), plait.jit(xp.abs)(X)]))
    assert xp.asarray(X, device="cpu").device == "cpu"


@pytest.mark.usefixtures("any_gpu")
def test_donation_reuses_memory_that_nothing_else_sees():
    step = plait.jit(lambda x: x + 1, donate_argnums=0)
    alone, seen = xp.asarray(X, device="cuda"), xp.asarray(X, device="cuda")
    address, witness = alone.node.value.address, xp.copy(seen)
    assert step(alone).node.value.address == address
    np.testing.assert_array_equal(step(seen), X + 1)
    np.testing.assert_array_equal(witness, X)


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("wrap", [plait.jit, lambda function: function])
@pytest.mark.parametrize(
    "read", [np.asarray, plait.block, np.from_dlpack, lambda x: x.sum().item()]
)
def test_a_bad_index_is_raised_when_a_value_behind_it_is_read(wrap, read):
    x, indices = xp.asarray(X, device="cuda"), np.arange(5000) % 6
    take = wrap(lambda x, i: x[i])
    good = take(x, xp.asarray(indices, device="cuda"))
    indices[4321] = 6
    later = plait.jit(xp.negative)(take(x, xp.asarray(indices, device="cuda"))).copy()
    for _ in range(2):
        with pytest.raises(IndexError, match=r"test_arrays.py:\d+: .*index 6 is out of bounds"):
            read(later)
    np.testing.assert_array_equal(good, X[np.arange(5000) % 6])


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("wrap", [plait.jit, lambda function: function])
def test_a_bad_index_spoils_nothing_that_is_computed_beside_it(wrap):
    x, take = xp.asarray(X, device="cuda"), wrap(lambda x, i: x[i])
    indices = xp.asarray(np.arange(5000), device="cuda") + 1
    totals, bystander = xp.cumsum(x, axis=0), x * 2
    for _ in range(2):  # The second time, the held operands are stored too.
        with pytest.raises(IndexError):
            plait.block(take(totals, indices) + 1, bystander)
    np.testing.assert_array_equal([totals, bystander], [X.cumsum(0), X * 2])
    assert int(indices[-1]) == 5000


@pytest.mark.usefixtures("any_gpu")
def test_a_bad_index_behind_a_sharded_array_is_raised_by_block():
    x, indices = xp.asarray(X, device="cuda"), xp.asarray([0, 6], device="cuda")
    spread = plait.jit(lambda x: plait.shard(x, plait.Mesh({"x": 2}), "x") * 2)
    with pytest.raises(IndexError, match="index 6"):
        plait.block(spread(plait.jit(lambda x, i: x[i])(x, indices)))


@pytest.mark.usefixtures("any_gpu")
def test_a_loop_never_waits_on_what_a_bad_index_gave():
    """Counting down by twos would not end from an odd number, such as the array's last."""
    x, index = xp.asarray([2.0, 4.0, 5.0], device="cuda"), xp.asarray(3, device="cuda")
    start = plait.jit(lambda x, i: x[i])(x, index)
    count_down = plait.jit(lambda n: plait.while_loop(lambda n: n != 0, lambda n: n - 2, n))
    with pytest.warns(match="much faster"), pytest.raises(IndexError, match="index 3"):
        count_down(start)


def test_a_loop_of_checked_calls_seldom_waits(fake_gpu):
    step = plait.jit(lambda i: i[i])
    order, waits = xp.asarray(np.arange(9), device="cuda"), []
    for _ in range(150):
        order = step(order)
        waits.append(not fake_gpu.null.queue)
    assert (sum(waits), len(order.node.value.doubts)) == (2, 22)


@pytest.mark.usefixtures("any_gpu")
def test_a_view_that_a_function_both_takes_and_closes_over():
    view = xp.asarray(X, device="cuda").T
    total = plait.jit(lambda x: x + view)(view)
    assert is_on_gpu(total)
    np.testing.assert_array_equal(total, 2 * X.T)


def test_dlpack_exports_pass_on_the_consumers_stream(fake_gpu):
    x = xp.asarray(X, device="cuda") + 1
    assert x.__dlpack_device__() == (2, 0)
    x.__dlpack__(stream=7, max_version=(1, 0))
    assert fake_gpu.consumer_streams == [7]
    shared, copy = np.from_dlpack(x), np.from_dlpack(x, copy=True)
    assert shared.ctypes.data == x.storage.value.address != copy.ctypes.data
    plait.block(plait.jit(lambda x: x * 0, donate_argnums=0)(x))
    np.testing.assert_array_equal([shared, copy], [X + 1] * 2)


@pytest.mark.usefixtures("any_gpu")
def test_another_librarys_write_changes_only_the_array_that_it_shares():
    x, cupy = xp.asarray(X, device="cuda"), gpu().cupy
    copy, pending = x.copy(), x + 1
    theirs, backwards = cupy.from_dlpack(x[1:, ::2]), cupy.from_dlpack(x[::-1])
    meanwhile = x.copy(), x * 2
    plait.block(xp.zeros((), device="cuda"))
    theirs[...], backwards[...] = -1, -2
    x[5] = 7
    expected = X.copy()
    expected[1:, ::2], expected[5] = -1, 7
    np.testing.assert_array_equal([x, copy, pending, *meanwhile], [expected, X, X + 1, X, X * 2])
    assert theirs.tolist() == expected[1:, ::2].tolist()
    del theirs
    assert x.node is x.node  # The loan is over, so reading it copies nothing.


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize(
    "part", [lambda x: x.T, lambda x: x[...], lambda x: x[2:4], lambda x: x[x[:, 0].argmax()]]
)
def test_jit_takes_part_of_an_array_that_is_shared(part):
    x, double = xp.asarray(X, device="cuda"), plait.jit(lambda x: x * 2)
    theirs, ours = gpu().cupy.from_dlpack(x), part(x)
    before = double(ours)
    assert is_on_gpu(before)
    theirs += 1
    np.testing.assert_array_equal([before, double(ours)], [part(X) * 2, part(X + 1) * 2])


@pytest.mark.usefixtures("any_gpu")
def test_a_view_that_was_read_before_sees_another_librarys_write():
    x = xp.asarray(X, device="cuda")
    backwards = x[::-1]
    np.testing.assert_array_equal(backwards, X[::-1])
    theirs = gpu().cupy.from_dlpack(x)
    for count in (1, 2):
        plait.block(x)
        theirs += 1
        np.testing.assert_array_equal(backwards, X[::-1] + count)


def test_dlpack_imports_share_only_when_asked(fake_gpu):
    theirs = X.view(ForeignArray).copy()
    shared, copy = xp.from_dlpack(theirs, copy=False), xp.from_dlpack(theirs)
    pending = shared + 0
    assert shared.storage.value.address == theirs.data.ptr != copy.node.value.address
    assert is_on_gpu(plait.jit(lambda x: x + 1, donate_argnums=0)(shared))
    np.testing.assert_array_equal([theirs, copy], [X, X])
    theirs += 1
    np.testing.assert_array_equal([shared, pending], [X + 1, X])
    with pytest.raises(ValueError, match="aligned to 16 bytes"):
        xp.from_dlpack(theirs.ravel()[1:], copy=False)


def test_an_import_takes_its_turn_in_cupys_current_stream(fake_gpu):
    theirs = np.zeros(8).view(ForeignArray)
    with fake_gpu.cuda.Stream(non_blocking=True) as side:
        side.queue.append(lambda: theirs.fill(1))
        ours = xp.from_dlpack(theirs)
        side.queue.append(lambda: theirs.fill(2))
    side.synchronize()
    np.testing.assert_array_equal(ours, np.ones(8))


def test_an_import_keeps_its_source_until_it_is_copied(fake_gpu, monkeypatch):
    monkeypatch.setattr(ForeignArray, "copy", lambda self, order: np.ones(8).view(ForeignArray))
    theirs = np.ones(8).view(ForeignArray)
    ours, source = xp.from_dlpack(theirs), weakref.ref(theirs)
    del theirs
    assert source() is not None
    plait.block(ours)
    assert source() is None


def test_jit_takes_another_librarys_array_where_it_is(fake_gpu):
    class Theirs:
        shape, dtype, array = X.shape, X.dtype, X.view(ForeignArray)
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

        def __array__(self):
            raise TypeError("it would need a copy to the host")

    result = plait.jit(xp.negative)(Theirs())
    assert is_on_gpu(result)
    np.testing.assert_array_equal(result, -X)


@pytest.mark.gpu
def test_cupy_and_plait_order_their_streams(real_gpu):
    cupy = real_gpu.cupy
    with cupy.cuda.Stream(non_blocking=True):
        ours = xp.from_dlpack(cupy.arange(1 << 24), copy=False)
        assert int(cupy.from_dlpack(plait.jit(xp.flip)(ours))[0]) == (1 << 24) - 1
    assert is_on_gpu(plait.jit(xp.abs)(cupy.asarray(X)))


@pytest.mark.usefixtures("any_gpu")
def test_a_sharded_program():
    mesh = plait.Mesh({"x": 2, "y": 2})

    @plait.jit
    def work(a):
        a = plait.shard(a, mesh, "x", "y")
        return plait.shard(a / xp.sum(a, axis=0), mesh, "y", "x")

    once = work(xp.asarray(X + 1, device="cuda"))
    twice = work(once)
    assert twice.device == "cuda"
    expected = (X + 1) / (X + 1).sum(0)
    np.testing.assert_allclose([once, twice], [expected] * 2)


def test_an_array_on_the_gpu_is_sharded_there(fake_gpu):
    mesh = plait.Mesh({"x": 4})
    total = plait.jit(lambda a: xp.sum(plait.shard(a, mesh, None, "x"), axis=1))
    result = total(xp.asarray(X, device="cuda"))
    assert not fake_gpu.counts["downloads"]
    np.testing.assert_array_equal(result, X.sum(1))


def test_a_pipeline(fake_gpu):
    layers, params = [lambda w, h: xp.tanh(h @ w)] * 2, [np.eye(8) / 50] * 2
    step = plait.pipeline(layers, lambda h, y: xp.mean((h - y) ** 2), meshes=2, microbatches=2)
    loss, gradients = step(params, X, X)
    assert not fake_gpu.counts["launches"]
    gpu_loss, gpu_gradients = step(params, xp.asarray(X, device="cuda") * 1, X)
    assert is_on_gpu(gpu_loss) and all(map(is_on_gpu, gpu_gradients))
    assert not fake_gpu.counts["downloads"]
    np.testing.assert_allclose(gpu_loss, loss)
    np.testing.assert_allclose(gpu_gradients, gradients)


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("role", ["view", "captured"])
def test_any_array_on_the_gpu_takes_a_pipeline_there(role):
    def gradients(device):
        x = xp.asarray(np.tile(X / 50, (100, 1)), device=device)  # Too large to be a literal.
        batch, table = (x[:6], X / 50) if role == "view" else (X / 50, x)
        layers = [lambda w, h: xp.tanh(h @ w + xp.mean(table @ w, axis=0))] * 2
        step = plait.pipeline(layers, lambda h, y: xp.mean(h * y), meshes=2, microbatches=2)
        return step([np.eye(8)] * 2, batch, X)[1]

    found = gradients("cuda")
    assert all(map(is_on_gpu, found))
    np.testing.assert_allclose(found, gradients("cpu"))


@pytest.mark.gpu
def test_jit_writes_to_cupys_arrays(real_gpu):
    @plait.jit
    def shift(x, y):
        x[1:] += y[:-1]

    x, y = real_gpu.cupy.asarray(X), real_gpu.cupy.asarray(X)
    shift(x[:, ::2], y[:, ::2])
    expected = X.copy()
    expected[1:, ::2] += X[:-1, ::2]
    np.testing.assert_array_equal(x.get(), expected)
