"""Small JAX programs that between them export every family of ops.

    text, arguments, expected = exported("gather")

`expected` is what XLA computes. Compare with `support.agreement.assert_agree`.
"""

import functools

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import jax.scipy.special as jsp
import numpy as np
from jax import lax
from support.xla import run_on_xla


def normal(*shape, dtype=np.float32, seed=0):
    numbers = np.random.default_rng([seed, *shape])
    values = numbers.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * numbers.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def integers(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def edge_pairs(dtype):
    """Every pair of the values at which integer ops are most often wrong."""
    limits = jnp.iinfo(dtype)
    values = [0, 1, 2, 3, -1, -3, limits.bits - 1, limits.bits, limits.min, int(limits.max) >> 1]
    values = np.array([*(np.array(v).astype(dtype) for v in values), limits.max], dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


SPECIAL = np.array([0, -0.0, 0.5, -0.5, 1, -1, 1.5, -2.5, np.inf, -np.inf, np.nan, 3e9], np.float32)
SPECIAL_PAIRS = np.repeat(SPECIAL, len(SPECIAL)), np.tile(SPECIAL, len(SPECIAL))


def elementary(x):
    positive = jnp.abs(x) + 0.5
    anywhere = [lax.exp, lax.expm1, lax.sin, lax.cos, lax.tanh, lax.logistic, lax.cbrt, lax.square]
    return (
        [f(x) for f in anywhere],
        [f(positive) for f in (lax.log, lax.log1p, lax.sqrt, lax.rsqrt)],
        lax.tan(x / 4),
        lax.atan2(x, positive),
        positive**x,
    )


def special_functions(x):
    unit, positive = jnp.tanh(x / 2), jnp.abs(x) + 1
    return (
        [f(x) for f in (lax.erf, lax.erfc, lax.sinh, lax.cosh, lax.asinh, lax.atan, jsp.i1e)],
        [f(unit) for f in (lax.asin, lax.acos, lax.atanh, lax.erf_inv)],
        [f(positive) for f in (lax.acosh, lax.lgamma, lax.digamma)],
        jsp.polygamma(2, positive),
        lax.zeta(positive + 1, positive),
    )


def float_edges(x, y):
    exact = [lax.max(x, y), lax.min(x, y), lax.rem(x, y), lax.nextafter(x, y), lax.sign(x)]
    exact += [lax.round(x), jnp.round(x), lax.floor(x), lax.ceil(x), lax.abs(x)]
    return (
        [jnp.where(jnp.isnan(v), 1, lax.bitcast_convert_type(v, np.int32)) for v in exact[2:]],
        exact[:2],
        [x < y, x >= y, x != y, lax.is_finite(x), jnp.isinf(x)],
        [x.astype(dtype) for dtype in (np.int8, np.uint8, np.int32, np.uint32, np.int64, bool)],
    )


def integer_edges(x, y):
    binary = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.lt, lax.mulhi]
    shifts = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    return [f(x, y) for f in binary + shifts], lax.clz(x), lax.population_count(x), ~x, -x


def complex_numbers(x, y):
    functions = [lax.exp, lax.expm1, lax.log, lax.log1p, lax.sqrt, lax.rsqrt, lax.sin, lax.cos]
    functions += [lax.tanh, lax.abs, lax.sign, lax.conj, lax.asin, lax.atan, lax.sinh]
    return [f(x) for f in functions], x * y, x / y, x**y, x == y, lax.complex(x.imag, y.real)


def narrow_floats(x):
    names = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"]
    narrow = [x.astype(name) for name in names]
    results = narrow + [v * v for v in narrow] + [lax.max(v, -v) for v in narrow]
    precisions = [lax.reduce_precision(x * 100, *bits) for bits in [(5, 10), (8, 7), (4, 0)]]
    return [lax.bitcast_convert_type(v, f"uint{8 * v.itemsize}") for v in results + precisions]


def bit_casts(x):
    cast = lax.bitcast_convert_type
    small = cast(x, np.uint8)
    return cast(x, np.int32), small, cast(small[..., :2], np.int16), cast(x[:, :2], np.uint64)


def views(x, i):
    return (
        x.reshape(6, 10).T[::-1, 1::2],
        lax.pad(x, 7.0 + x[0, 0, 0], [(1, -1, 0), (-2, 2, 1), (0, 0, 2)]),
        jnp.concatenate([x, jnp.tile(x, (1, 2, 1))], 1) + jnp.arange(5),
        lax.dynamic_slice(x, (i, -i, 9 * i), (2, 2, 2)),
        lax.dynamic_update_slice(x, -x[:2, :2], (i, 9 * i, i)),
    )


def gather(x, i):
    return (
        x[i],
        x[i[:, 0], 1:3, i[:, 1]],
        x.at[:, i].get(mode="fill", fill_value=-1),
        jnp.take_along_axis(x, i[:, :, None] % 4, 1),
        jax.vmap(lambda row, at: lax.dynamic_slice(row, at, (2, 3)))(x, i),
    )


def scatter(x, i):
    at, update = x.at[i[:, 0], i[:, 1]], x[:, 0] + 1
    return (
        [at.add(update), at.mul(update), at.min(update), at.max(update), at.subtract(update)],
        x.at[jnp.array([2, 0, 7])].set(-x),
        jax.vmap(lambda row, at: lax.dynamic_update_slice(row, -row[:2, :3], at))(x, i),
        jax.ops.segment_sum(x, i[:, 0], 4),
    )


def reductions(x):
    pair = lax.reduce((x, -x), (np.float32(0), -np.float32(np.inf)), _sum_and_maximum, (0, 2))
    return (
        [x.sum(), x.max(1), x.min((0, 2)), x[:, :3].prod(1), (x > 0).all(0), (x > 2).any()],
        [x.argmax(1), x.argmin(), pair, jax.nn.softmax(x, 1), x.var(2)],
        [x.cumsum(1), lax.cummax(x, 1, reverse=True), x.cumprod(0), lax.cumlogsumexp(x, 1)],
    )


def _sum_and_maximum(first, second):
    return first[0] + second[0], lax.max(first[1], second[1])


def pooling(x):
    def largest(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2), (1, 2, 1), "SAME")

    padding, dilations = [(0, 1), (2, 1), (1, 0)], [(1, 2, 1), (1, 1, 2)]
    total = lax.reduce_window(x, 0.0, lax.add, (2, 2, 2), (1, 2, 1), padding, *dilations)
    return largest(x), jax.grad(lambda x: (largest(x) ** 2).sum())(x), total


def sorting(x, i):
    return (
        [jnp.sort(x), jnp.argsort(x, 0), jnp.argsort(x, descending=True), jnp.sort(i, 0)],
        [lax.sort((i, x, -x), num_keys=2), jnp.sort(i + 1j * i[::-1]), lax.top_k(i, 3)],
        jnp.argsort(i.astype(np.int64)),
    )


def top_k(x):
    return lax.top_k(x, 4), lax.approx_max_k(x, 3), lax.approx_min_k(x, 2, reduction_dimension=0)


def products(x, y, i):
    half = x.astype(jnp.bfloat16)
    return (
        jnp.einsum("bij,bkj->bki", x, y),
        jnp.tensordot(x, y, ([0, 2], [0, 2])),
        jnp.einsum("bij,bkj->bik", half, half, preferred_element_type=np.float32),
        jnp.matmul(i, i.T, preferred_element_type=np.int32),
        i @ i.T,
    )


def convolution(x, kernel):
    def convolve(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (2, 1), "SAME", None, (1, 2), layout, 2)

    gradients = jax.grad(lambda *both: (convolve(*both) ** 2).sum(), (0, 1))(x, kernel)
    return convolve(x, kernel), gradients, lax.conv_transpose(x[..., :2], kernel, (2, 2), "VALID")


def control_flow(x, i):
    branches = [jnp.sin, jnp.cos, lambda v: v * x]
    return (
        lax.cond(i > 0, jnp.sin, jnp.negative, x),
        [lax.switch(k, branches, x) for k in (i, i + 5, i - 5)],
        lax.scan(lambda total, row: (total / 2 + row, total.sum()), x[0], x),
        lax.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + 1, s[1] / 2 + x), (i, x)),
        lax.optimization_barrier((x, i)),
        lax.composite(lambda v: v * v + 1, "test.square_plus_one")(x),
    )


def fourier(x):
    half = jnp.fft.rfft2(x)
    return jnp.fft.fft(x), jnp.fft.ifftn(x), half, jnp.fft.irfft2(half, x.shape[1:])


def random_bits(state):
    shapes = [(), (5,), (3, 4), (3, 5, 3)]
    dtypes = [np.uint8, np.uint16, np.uint32, np.uint64]
    return [
        lax.rng_bit_generator(state, shape, dtype, algorithm)
        for algorithm in lax.RandomAlgorithm
        for shape, dtype in [*zip(shapes, dtypes, strict=True), *((s, np.uint32) for s in shapes)]
    ]


def random_numbers(seed):
    first, second = jax.random.split(jax.random.key(seed))
    return jax.random.normal(first, (3, 5), np.float32), jax.random.randint(second, (7,), 0, 100)


def _adjoint(a):
    return a.conj().mT


def factorisations(a):
    """Products of the factors stand in for those that are unique only up to signs."""
    square, b = a[:, :4], a[:, 1:, :2]
    positive = _adjoint(a) @ a + jnp.eye(4, dtype=a.dtype)
    u, s, vt = jnp.linalg.svd(a, full_matrices=False)
    w, v = jnp.linalg.eigh(positive)
    return (
        [jnp.linalg.cholesky(positive), lax.linalg.lu(a), jnp.linalg.solve(positive, b)],
        [jnp.linalg.qr(a), jnp.linalg.qr(a, "complete"), jnp.linalg.det(square)],
        [jsl.solve_triangular(positive, b, trans, lower=trans == 1) for trans in range(3)],
        [s, u @ vt, jnp.linalg.svdvals(a), w, (v / w[:, None]) @ _adjoint(v)],
    )


def rare_factorisations(a):
    w, v = jnp.linalg.eig(a)
    form, vectors = lax.linalg.schur(a)
    reflectors, scales = jnp.linalg.qr(a, "raw")
    diagonals = a[:, 0].at[:, 0].set(0), a[:, 1] + 9, a[:, 2].at[:, -1].set(0)
    return (
        [(v * w[:, None]) @ jnp.linalg.inv(v), vectors @ form @ _adjoint(vectors)],
        [lax.linalg.hessenberg(a), lax.linalg.tridiagonal(a), jsl.qr(a, pivoting=True)],
        [lax.linalg.tridiagonal_solve(*diagonals, a), lax.linalg.ormqr(reflectors.mT, scales, a)],
        lax.linalg.svd(a, compute_uv=False, algorithm=lax.linalg.SvdAlgorithm.QR),
    )


_INDICES = np.array([[1, 3], [-1, 7], [1, 3]], np.int32)
_MIXED = np.resize(np.concatenate([SPECIAL[:-1], normal(6)]), (3, 20))

PROGRAMS = {
    "elementary": (elementary, normal(37)),
    "elementary_f64": (elementary, normal(37, dtype=np.float64)),
    "special_functions": (special_functions, normal(37)),
    "float_edges": (float_edges, *SPECIAL_PAIRS),
    **{
        f"edges_{dtype}": (integer_edges, *edge_pairs(dtype))
        for dtype in ("int8", "uint16", "int32", "int64", "uint64")
    },
    "complex_numbers": (complex_numbers, *normal(2, 19, dtype=np.complex64)),
    "narrow_floats": (narrow_floats, normal(37) * 3),
    "bit_casts": (bit_casts, normal(3, 5)),
    "views": (views, normal(3, 4, 5), np.int32(1)),
    "gather": (gather, normal(3, 4, 5), _INDICES),
    "scatter": (scatter, normal(3, 4, 5), _INDICES),
    "reductions": (reductions, normal(3, 37, 5)),
    "pooling": (pooling, normal(2, 7, 6)),
    "sorting": (sorting, _MIXED, integers(-3, 3, 3, 20)),
    "top_k": (top_k, normal(3, 20)),
    "products": (products, normal(2, 5, 33), normal(2, 7, 33), integers(-99, 99, 4, 9, dtype="i1")),
    "convolution": (convolution, normal(2, 7, 6, 4), normal(3, 2, 2, 6)),
    "control_flow": (control_flow, normal(4, 3), np.int32(1)),
    "fourier": (fourier, normal(2, 6, 5)),
    "random_bits": (random_bits, np.array([7, 1, 0xFFFFFFFE, 0xFFFFFFFF], np.uint32)),
    "random_numbers": (random_numbers, np.int32(7)),
    "factorisations": (factorisations, normal(2, 5, 4)),
    "complex_factorisations": (factorisations, normal(2, 5, 4, dtype=np.complex128)),
    "rare_factorisations": (rare_factorisations, normal(2, 4, 4, dtype=np.float64)),
    "rare_complex_factorisations": (rare_factorisations, normal(2, 4, 4, dtype=np.complex64)),
}


@functools.cache
def exported(name):
    """A program's StableHLO text, its arguments, and XLA's results."""
    function, *arguments = PROGRAMS[name]
    arguments = tuple(map(np.asarray, arguments))
    text = jax.jit(function, keep_unused=True).lower(*arguments).as_text()
    return text, arguments, run_on_xla(text, arguments)
