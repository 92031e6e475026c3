"""Small programs, each shaped so as to reach one way of spreading work over a GPU's threads."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from support.jax_programs import integers, normal

import plait
from plait.backend.costs import HOPPER
from plait.backend.cuda import generate
from plait.backend.kernel.plan import Control, Launch
from plait.driver.cuda import plan_kernels

BF16 = jnp.bfloat16


def whole(*shape, dtype=np.float32):
    """Small whole numbers: they tie often, and their sums are exact in any order."""
    return integers(-3, 4, *shape).astype(dtype)


def with_nans(x):
    return np.where(normal(*x.shape, seed=1) > 2.5, np.nan, x)


def scatters(x, i, u):
    at = x.at[i]
    return at.add(u), at.set(u), at.max(u), at.multiply(jnp.sign(u))


def convolve(x, w, **options):
    options = {"window_strides": (1, 1), "padding": "SAME"} | options
    return lax.conv_general_dilated(x, w, **options)


def convolution_gradients(x, w):
    layout = ("NHWC", "HWIO", "NHWC")
    loss = functools.partial(convolve, dimension_numbers=layout, feature_group_count=2)
    return jax.grad(lambda x, w: jnp.sum(loss(x, w) ** 2), (0, 1))(x, w)


def products(a, b):
    return a @ b, a.T @ a, b @ b.T, b.T @ a.T, a @ b[:, 0]


def stencil(x):
    return x[:-2, 1:-1] + x[2:, 1:-1] - x[1:-1, :-2] + 2 * x[1:-1, 2:]


def rotate(a, b):
    return lax.fori_loop(0, 11, lambda _, s: (s[1].T + 1, s[0] - s[0].max(0) + s[1].min()), (a, b))


def small_loops(a, b, xs):
    def step(state, x):
        a, b = rotate(*state)
        return (b % 5 + x, a.T % 7), a.sum()

    return lax.scan(step, (a, b), xs)


PROGRAMS = {
    "wide with a tail": (lambda x, y: x * y + 1, normal(1003), normal(1003, seed=1)),
    "wide bytes": (lambda x: (x * 3, x > 0), whole(4111, dtype=np.int8)),
    "wide halves": (
        lambda x, y: (x + 1, y * y),
        whole(520, dtype=np.float16),
        whole(520, dtype=BF16),
    ),
    "wide complex": (
        lambda x: (x * x, x.astype(np.complex128).sum()),
        whole(70, dtype=np.complex64),
    ),
    "wide with a guard": (lambda x: jnp.pad(x, ((4, 8), (0, 0))) + 1, normal(9, 64)),
    "misaligned": (lambda x: x[1:, 1:-3] + x[:-1, 4:] + jnp.roll(x, 4, 1)[1:, 4:], normal(9, 68)),
    "reversed": (lambda x: x[::-1, ::-1] + x, whole(9, 48, dtype=np.int16)),
    "several trips each": (lambda x: x * 2 + 1, whole(2_100_003)),
    "several narrow trips each": (lambda x: x[:, 1:] + 1, whole(700, 1201, dtype=np.int8)),
    "stencil in bands": (lambda x, y: stencil(x) + y * 2, whole(1026, 1028), whole(1024, 1026)),
    "stencil with a short band": (lambda x: stencil(stencil(x)), whole(1031, 1032)),
    "rows in part of a warp": (jax.nn.softmax, normal(70, 37)),
    "rows in several warps": (jax.nn.softmax, normal(5, 1000)),
    "rows too long to hold": (jax.nn.standardize, normal(3, 9001)),
    "rows of doubles": (lambda x: jax.nn.logsumexp(x, 1), normal(9, 302, dtype=np.float64)),
    "rows of booleans": (
        lambda x: ((x > 2).any(1), (x > -3).all(1)),
        whole(9, 160, dtype=np.int16),
    ),
    "columns": (lambda x: (x.sum(0), x.max(0), x - x.min(0)), whole(300, 44)),
    "split columns": (lambda x: (x.sum(0), x.argmax(0)), whole(1500, 41)),
    "middle axis": (lambda x: jax.nn.softmax(x, 1), normal(3, 50, 20)),
    "two axes": (lambda x: (x.sum((0, 2)), x.max((0, 1))), whole(20, 9, 36)),
    "everything": (lambda x: (x.sum(), x.argmin(), x - x.max()), whole(70_001)),
    "positions and NaNs": (
        lambda x: (x.argmax(1), x.argmin(0), x.max(1)),
        with_nans(whole(40, 300)),
    ),
    "reduction apart": (lambda x, y: y - x.sum(), whole(500), whole(40_000)),
    "nested reductions": (
        lambda p, q: ((p[:, None] - q) ** 2).sum(2).argmin(1),
        whole(9, 40),
        whole(50, 40),
    ),
    "short last axis": (
        lambda p, q: ((p[:, None] - q) * q[:, :1]).sum(1),
        whole(33, 3),
        whole(200, 3),
    ),
    "no fixed identity": (
        lambda x: lax.reduce(x, np.float32(0), lambda a, b: a + b + 0 * a, (1,)),
        whole(9, 70),
    ),
    "transpose": (lambda x, y: x.T + y, normal(70, 45), normal(45, 70)),
    "batched transpose": (
        lambda x: (x.transpose(2, 1, 0), x.transpose(1, 2, 0)),
        whole(33, 3, 40, dtype=BF16),
    ),
    "transposed reshape": (lambda x: x.T.reshape(x.shape) + x, normal(48, 40, dtype=np.float64)),
    "running totals": (lambda x: (lax.cumsum(x, 1), lax.cummax(x, 0, reverse=True)), whole(20, 70)),
    "running totals of a transpose": (lambda x: jnp.cumsum(x.T.ravel()), whole(15, 21)),
    "long running totals": (
        lambda x: (lax.cumsum(x, 1), lax.cumsum(x, 1, reverse=True)),
        whole(2, 5001),
    ),
    "gather": (lambda x, i: (x[i], x[:, i]), normal(30, 32), integers(-40, 40, 50)),
    "scatter": (scatters, whole(20, 8), integers(-25, 25, 300), whole(300, 8)),
    "narrow scatter": (
        scatters,
        whole(9, dtype=np.int8),
        integers(0, 9, 40),
        whole(40, dtype=np.int8),
    ),
    "half scatter": (scatters, whole(9, dtype=BF16), integers(0, 9, 40), whole(40, dtype=BF16)),
    "crowded scatter": (
        lambda x, i, u: x.at[i].add(u),
        whole(7, dtype=np.complex128),
        integers(-2, 9, 2048),
        whole(2048, dtype=np.complex128),
    ),
    "histograms": (
        lambda x, i: (x.at[i].add(1), x[:1].astype(np.float32).at[i].max(i / 3)),
        whole(50, dtype=np.int32),
        integers(-2, 55, 270_000),
    ),
    "batched scatter": (
        jax.vmap(lambda x, i, u: x.at[i].add(u.sum(2))),
        whole(3, 500, 5),
        integers(0, 520, 3, 400),
        whole(3, 400, 5, 20),
    ),
    "overlapping scatter": (
        lambda x, i, u: lax.scatter_add(x, i, u, lax.ScatterDimensionNumbers((1,), (), (0,))),
        whole(50),
        integers(-3, 50, 90, 1),
        whole(90, 4),
    ),
    "unique scatter": (
        lambda x, i, u: x.at[i].add(u, unique_indices=True),
        whole(400),
        np.arange(300) * 7 % 400,
        whole(300),
    ),
    "products": (products, whole(70, 80), whole(80, 30)),
    "half products": (products, whole(20, 30, dtype=np.float16), whole(30, 17, dtype=np.float16)),
    "complex products": (products, whole(20, 30) * 1j + 1, whole(30, 17) + np.complex64(2j)),
    "integer products": (products, whole(20, 30, dtype=np.int32), whole(30, 17, dtype=np.int32)),
    "batched products": (
        lambda q, k: jnp.einsum("bqhd,bkhd->bhqk", q, k),
        whole(2, 20, 3, 16, dtype=np.float64),
        whole(2, 18, 3, 16, dtype=np.float64),
    ),
    "convolution": (
        functools.partial(convolve, window_strides=(2, 1), rhs_dilation=(1, 2)),
        whole(2, 5, 11, 9),
        whole(6, 5, 3, 2),
    ),
    "convolution gradients": (convolution_gradients, whole(3, 7, 6, 8), whole(3, 2, 4, 10)),
    "sorts": (
        lambda x, i: (jnp.argsort(x, 0), *lax.sort((i, x), num_keys=2), *lax.top_k(x, 3)),
        with_nans(whole(20, 30)),
        whole(20, 30, dtype=np.uint8),
    ),
    "sorts of long rows and wide keys": (
        lambda x, y, z: (jnp.argsort(x), jnp.argsort(y), jnp.sort(z), jnp.sort(y[:, :1])),
        whole(3, 1500),
        whole(70, 33, dtype=np.uint64),
        whole(4100, dtype=np.float64),
    ),
    "top k of long rows": (
        lambda x, y: (*lax.top_k(x, 3), *lax.top_k(y, 2)),
        with_nans(whole(2, 3, 401)),
        -abs(normal(9000)).round(3),
    ),
    "moved records": (
        lambda x: (x.transpose(1, 0, 2) + 1, x.transpose(2, 0, 1) * 2),
        whole(37, 50, 3, dtype=np.uint8),
    ),
    "long sums with few results": (
        jax.grad(lambda w, x: jnp.sum(convolve(x, w, feature_group_count=4) * x)),
        whole(4, 1, 3, 3),
        whole(5, 4, 30, 31),
    ),
    "small loops in one launch": (small_loops, whole(3, 3), whole(3, 3), whole(40, 3)),
    "loop that swaps": (rotate, whole(40, 40), whole(40, 40)),
}


@functools.cache
def gpu_program(name):
    function, *arguments = PROGRAMS[name]
    return module_of(function, *arguments), arguments


def module_of(function, *arguments):
    return plait.parse(jax.jit(function, keep_unused=True).lower(*arguments).as_text())


def kernels_of(module, costs=HOPPER):
    """The text of each kernel that the CUDA back end makes for a module."""
    plans, found = [plan_kernels(module, costs=costs)[1]], []
    while plans:
        for step in plans.pop().steps:
            if isinstance(step, Control):
                plans += step.plans
            elif isinstance(step, Launch):
                found.append(generate(step.kernel, costs))
    return found
