"""What reaches CuPy and cuBLAS when programs run, and what is said when they cannot."""

import sys

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.agreement import assert_agree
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


def test_a_program_of_many_launches_replays_as_a_graph(fake_gpu):
    run, reference = compiled(layers, X), plait.compile(module_of(layers, X), "interpreter")
    for n in range(8):
        assert_agree(run(X + n), reference(X + n))
    launches, graphs = fake_gpu.counts["launches"], fake_gpu.counts["graphs"]
    assert_agree(run(-X), reference(-X))
    assert (fake_gpu.counts["launches"], fake_gpu.counts["graphs"]) == (launches, graphs + 1)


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
    x = X.astype(dtype)
    assert_agree(compiled(lambda x: x.T @ x, x)(x), [(X.T @ X).astype(dtype)])
    assert fake_gpu.compute_types == [compute_type]
    assert fake_gpu.counts[f"products of {x.dtype}"] == 1
    assert fake_gpu.counts["launches"] == (dtype is BF16)  # Nothing is transposed or widened first.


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
    x = X @ X.T + np.eye(40, dtype=np.float32)
    with pytest.warns(RuntimeWarning, match="potrf.* has no GPU form"):
        run = compiled(jnp.linalg.cholesky, x)
    assert_agree(run(x), [np.linalg.cholesky(x)], ulps=500)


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
