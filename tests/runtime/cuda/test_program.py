"""What reaches CuPy and cuBLAS when programs run, and what is said when they cannot."""

import sys

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.agreement import assert_agree
from support.fake_libraries import FakeLibrary
from support.gpu_programs import BF16, gpu_program, module_of, whole
from support.gpus import emulated_gpu, forget_the_gpu

import plait
from plait.errors import OutOfMemoryError

X = whole(40, 40)


def compiled(function, *arguments):
    return plait.compile(module_of(function, *arguments), "cuda")


def layers(x):
    for _ in range(3):
        x = jnp.tanh(x @ x.T / 40)
    return x


def test_a_call_queues_its_work_and_does_not_wait(fake_gpu):
    run = compiled(lambda x: x + 1, X)
    (result,) = run(*run(X))
    assert fake_gpu.null.queue
    assert not fake_gpu.counts["downloads"]
    np.testing.assert_array_equal(result, X + 2)


def test_loops_of_known_length_do_not_wait(fake_gpu):
    def inner(_, x):
        return lax.fori_loop(0, 5, lambda i, x: x.T + i, x)

    (result,) = compiled(lambda x: lax.fori_loop(0, 7, inner, x), X)(X)
    assert not fake_gpu.counts["downloads"]
    np.testing.assert_array_equal(result, X.T + 70)


def test_a_small_loop_is_one_launch(fake_gpu):
    module, arguments = gpu_program("small loops in one launch")
    plait.compile(module, "cuda")(*arguments)
    assert fake_gpu.counts["launches"] == 1


def test_launches_that_recur_replay_as_a_graph_whatever_their_numbers(fake_gpu):
    def scaled(x, rate):
        return layers(x * rate)

    module = module_of(scaled, X, np.float32(0))
    run, reference = plait.compile(module, "cuda"), plait.compile(module, "interpreter")
    for n in range(16):
        launches, graphs = fake_gpu.counts["launches"], fake_gpu.counts["graphs"]
        assert_agree(run(X + n, np.float32(n)), reference(X + n, np.float32(n)), ulps=100)
    assert (fake_gpu.counts["launches"], fake_gpu.counts["graphs"]) == (launches, graphs + 1)


@pytest.mark.usefixtures("any_gpu")
def test_queued_calls_keep_their_own_small_arguments():
    def arguments(n):
        return np.int8(n), np.full(3, n // 2, np.float32), np.complex128(n // 3 * 1j)

    run = compiled(lambda a, b, c: a * b + c, *arguments(0))
    queued = [run(*arguments(n)) for n in (*range(40), 39, 0)]
    expected = [[[n * (n // 2) + n // 3 * 1j] * 3] for n in (*range(40), 39, 0)]
    np.testing.assert_array_equal(queued, expected)


@pytest.mark.usefixtures("any_gpu")
def test_results_that_are_kept_are_not_overwritten_by_replays():
    run, reference = compiled(layers, X), plait.compile(module_of(layers, X), "interpreter")
    kept = [run(X + n) for n in range(12)][::3]
    for n, results in enumerate(kept):
        assert_agree(results, reference(X + 3 * n))


@pytest.mark.parametrize(
    ("dtype", "tf32", "compute_type"),
    [(np.float32, "", 68), (np.float32, "1", 77), (np.float64, "1", 70), (BF16, "1", 68)],
)
def test_products_keep_their_precision(dtype, tf32, compute_type, fake_gpu, monkeypatch):
    monkeypatch.setenv("PLAIT_TF32", tf32)
    x = X[:, :20].astype(dtype)  # Too narrow for the matrix kernel.
    assert_agree(compiled(lambda x: x.T @ x, x)(x), [(X.T @ X)[:20, :20].astype(dtype)])
    assert fake_gpu.compute_types == [compute_type]
    assert fake_gpu.counts[f"products of {x.dtype}"] == 1
    assert not fake_gpu.counts["launches"]  # Nothing is transposed, widened or narrowed apart.


@pytest.mark.parametrize(("capability", "by_cublas"), [("80", 0), ("89", 1), ("120", 1)])
def test_only_quick_tensor_cores_multiply_float32(capability, by_cublas):
    with emulated_gpu(capability=capability) as fake:
        assert_agree(compiled(jnp.matmul, X, X)(X, X), [X @ X])
    assert fake.counts["products of float32"] == by_cublas


@pytest.mark.parametrize(("name", "count"), [("convolution", 1), ("convolution gradients", 3)])
def test_convolutions_are_products(name, count, fake_gpu):
    module, arguments = gpu_program(name)
    plait.compile(module, "cuda")(*arguments)
    assert fake_gpu.counts["products of float32"] == count


@pytest.mark.filterwarnings("error")
def test_sorts_and_transforms_stay_on_the_gpu(fake_gpu):
    compiled(lambda x: jnp.fft.rfft(jnp.sort(x)), X)(X)
    assert not fake_gpu.counts["downloads"]


@pytest.mark.usefixtures("any_gpu")
def test_an_op_that_runs_on_the_host_says_so():
    with pytest.warns(RuntimeWarning, match="bessel_i1e has no GPU form"):
        run = compiled(lax.bessel_i1e, X)
    assert_agree(run(X), [lax.bessel_i1e(X)])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: lax.fori_loop(0, 5000, lambda i, t: t + x[i % 40, 0], x[0, 0]), "this loop"),
        (lambda x: lax.while_loop(lambda t: t < 9, lambda t: t * t + 1, x[0, 0]), "this loop"),
        (
            lambda x: lax.reduce(jnp.tile(x, 70), np.float32(0), lambda a, b: a / 2 + b, (0, 1)),
            "reduce takes 112,000 steps in order",
        ),
    ],
)
def test_serial_work_is_named(function, message, fake_gpu):
    with pytest.warns(RuntimeWarning, match=rf"\d+: .*{message}.* cpu back end"):
        compiled(function, X)


@pytest.mark.filterwarnings("error")
def test_short_loops_and_wide_ones_are_not_called_serial(fake_gpu):
    compiled(lambda x: lax.fori_loop(0, 99, lambda i, t: t + x[i % 40, 0], x[0, 0]), X)
    compiled(lambda x: lax.fori_loop(0, 5000, lambda _, x: x.T + 1, x), X)


@pytest.mark.parametrize(
    ("status", "error", "name"),
    [(13, plait.PlaitError, "EXECUTION_FAILED"), (3, OutOfMemoryError, "ALLOC_FAILED")],
)
def test_a_failure_of_cublas_is_named(status, error, name, fake_gpu, monkeypatch):
    monkeypatch.setattr(FakeLibrary, "cublasGemmStridedBatchedEx", lambda *_: status, False)
    x = X.astype(float)
    with pytest.raises(error, match=f"BatchedEx failed with CUBLAS_STATUS_{name}$") as caught:
        compiled(jnp.matmul, x, x)(x, x)
    assert isinstance(caught.value, MemoryError) == (name == "ALLOC_FAILED")


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    forget_the_gpu()
    with pytest.raises(plait.PlaitError, match=r"needs CuPy .*not installed.* 'plait\[cuda\]'"):
        compiled(jnp.abs, X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpus": 0}, "found no GPU .*nvidia-smi"),
        ({"capability": "75"}, "7.5, and plait needs 8.0"),
    ],
)
def test_without_a_gpu_that_will_do(options, message):
    with emulated_gpu(**options), pytest.raises(plait.PlaitError, match=message):
        compiled(jnp.abs, X)


def test_without_memory():
    with emulated_gpu(memory=10_000):
        run = compiled(lambda x: jnp.tile(x, 2), X)
        with pytest.raises(OutOfMemoryError, match=r"GPU 0 has no memory left .*12,800 bytes"):
            run(X)


def test_without_memory_for_the_driver(fake_gpu, monkeypatch):
    class DriverError(RuntimeError):
        status = 2

    def refuse():
        raise DriverError("CUDA_ERROR_OUT_OF_MEMORY")

    monkeypatch.setattr(fake_gpu.cuda, "Module", refuse)
    with pytest.raises(OutOfMemoryError, match=r"no memory left \(CUDA_ERROR_OUT_OF_MEMORY"):
        compiled(jnp.abs, X)


def test_ranks_take_a_hosts_gpus_in_turn(monkeypatch):
    monkeypatch.setenv("MPI_LOCALRANKID", "5")
    with emulated_gpu(gpus=4) as fake:
        compiled(jnp.abs, X)
    assert fake.devices_used == {1}
