"""Small JAX functions that between them use every differentiable op, and their regions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import plait
from plait.opt.inline import inline_calls

CASES = {}


def case(name, function, *arguments):
    """Each argument is an array, a shape of random reals, or what `complex_` gives."""
    rng = np.random.default_rng(len(name))
    CASES[name] = function, [rng.normal(size=a) if isinstance(a, tuple) else a for a in arguments]


def complex_(*shape):
    parts = np.random.default_rng(sum(shape)).normal(size=(2, *shape))
    return np.asarray(parts[0] + 1j * parts[1])


def between(low, high, *shape):
    return np.random.default_rng(len(shape)).uniform(low, high, shape)


def quickly(function):
    """`jax.jit` for a function that runs once, with as little compiling as can be."""
    options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    return jax.jit(function, compiler_options=options)


@functools.cache
def module_of(name):
    function, arguments = CASES[name]
    text = jax.jit(function, keep_unused=True).lower(*arguments).as_text()
    return inline_calls(plait.parse(text))


# Elementwise.

for f in (lax.exp, lax.expm1, lax.logistic, lax.sin, lax.cos, lax.tan, lax.tanh, lax.neg, lax.abs,
          lax.sign, lax.square, lax.sinh, lax.cosh, lax.asin, lax.acos, lax.atan, lax.asinh,
          lax.atanh, lax.log1p):  # fmt: skip
    case(f.__name__, f, between(-0.9, 0.9, 5))
    case(f"complex {f.__name__}", f, complex_(5))
for f in (lax.sqrt, lax.rsqrt, lax.log, lax.acosh):
    case(f.__name__, f, between(1.2, 3, 5))
    case(f"complex {f.__name__}", f, complex_(5))
for f in (lax.cbrt, lax.erf, lax.erfc, lax.erf_inv, lax.lgamma, lax.digamma, lax.floor, lax.ceil,
          lax.round):  # fmt: skip
    case(f.__name__, f, between(0.1, 0.9, 5))
for f in (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.atan2, lax.complex):
    case(f.__name__, f, (2, 3), (2, 3))
for f in (lax.mul, lax.div, lax.pow):
    case(f"complex {f.__name__}", f, complex_(4), complex_(5)[1:])
for f in (lax.real, lax.imag, lax.conj):
    case(f.__name__, f, complex_(4))
case("pow", lax.pow, between(0.5, 2, 4), (4,))
case("square by pow", lambda x: lax.pow(x, 2.0), (4,))
case("polygamma", lambda x: lax.polygamma(2.0, x), between(0.5, 2, 4))
case("zeta", lambda x: lax.zeta(3.0, x), between(0.5, 2, 4))
case("nextafter", lax.nextafter, (3,), (3,))
case("clamp", lax.clamp, np.asarray(-0.4), (9,), np.asarray(0.5))
case("select", lambda x, y: jnp.where(x > y, x * y, y), (6,), (6,))
case("select by scalar", lambda p, x, y: lax.select(p > 0, x, y), (), (3,), (3,))
case("to complex", lambda x: x.astype(complex) * 2j, (3,))
case("through integers", lambda x: x * x.astype(int), (4,))
case("reduce precision", lambda x: lax.reduce_precision(x, 11, 51), (3,))
case("barrier", lambda x, y: lax.optimization_barrier((x * y, y)), (3,), (3,))

# Views.

case("reshape and transpose", lambda x: x.reshape(3, 2, 4).transpose(2, 0, 1), (6, 4))
case("broadcast", lambda x: lax.broadcast_in_dim(x, (2, 4, 5, 3), (0, 1, 3)), (2, 1, 3))
case("reverse", lambda x: x[::-1], (4, 2))
case("slice", lambda x: lax.slice(x, (1, 0), (7, 3), (4, 2)), (8, 4))
case("pad", lambda x, v: lax.pad(x, v, [(1, -1, 2), (-1, 2, 0)]), (3, 4), ())
case("concatenate", lambda x, y: jnp.concatenate([x, y, x], 1), (2, 3), (2, 1))

# Indexing. Some indices repeat, and some are out of range.

ROWS = np.array([2, 0, 2, 7, -9])
CORNERS = np.array([[1, 1], [0, 2], [1, 2], [3, 0]])
WINDOWS = lax.GatherDimensionNumbers((1, 2), (), (0, 1))
PATCHES = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
UNCHECKED = "promise_in_bounds"

case("dynamic slice", lambda x, i: lax.dynamic_slice(x, (i, 1), (2, 2)), (4, 3), np.asarray(3))
case(
    "dynamic update",
    lambda x, u, i: lax.dynamic_update_slice(x, u, (i, 1)),
    *[(4, 3), (2, 2), np.asarray(3)],
)
case("gather rows", lambda x, i: x[i], (4, 3), ROWS)
case(
    "gather windows",
    lambda x, i: lax.gather(x, i, WINDOWS, (2, 2), mode=UNCHECKED),
    (4, 5),
    CORNERS,
)
case("take along", lambda x, i: jnp.take_along_axis(x, i, 1), (4, 5), CORNERS)
for how in ("set", "add", "subtract", "multiply", "min", "max"):
    case(f"scatter {how}", lambda x, i, u, how=how: getattr(x.at[i], how)(u), (4, 3), ROWS, (5, 3))
case(
    "scatter windows", lambda x, i, u: lax.scatter_add(x, i, u, PATCHES), (4, 5), CORNERS, (4, 2, 2)
)
case("scatter zero factors", lambda x, u: x.at[ROWS].multiply(u), (4,), np.array([0.0, 2, 3, 1, 1]))
case("sort", lambda x, y: lax.sort((x, y), dimension=0), (4, 3), (4, 3))
case("top k", lambda x: lax.top_k(x, 2), (3, 5))

# Reductions.

for f in (jnp.sum, jnp.max, jnp.min, jnp.prod):
    case(f"reduce {f.__name__}", functools.partial(f, axis=(0, 2)), (3, 2, 5))
case("product with a zero", jnp.prod, np.array([2.0, 0.0, 3.0]))
case("reduce from a value", lambda x, v: lax.reduce(x, v, lax.max, (0,)), (2, 6), ())
case(
    "reduce two at once",
    lambda x, y: lax.reduce((x, y), (0.0, 1.0), lambda a, b: (a[0] + b[0], a[1] * b[1]), (1,)),
    *[(2, 3), (2, 3)],
)
for f in (lax.cumsum, lax.cumprod, lax.cummax):
    case(f.__name__, functools.partial(f, axis=1), (2, 7))
case("cumsum backwards", functools.partial(lax.cumsum, reverse=True), (5,))
for f, start in ((lax.add, 0.0), (lax.max, -np.inf), (lax.min, np.inf), (lax.mul, 1.0)):
    case(
        f"window {f.__name__}",
        lambda x, f=f, start=start: lax.reduce_window(
            x, start, f, (3, 2), (2, 1), ((1, 2), (0, 1)), (1, 2), (2, 1)
        ),
        (7, 4),
    )


def _pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (2, 3), (2, 2), "SAME")


case("select and scatter", lambda x, ct: jax.vjp(_pool, x)[1](ct), (5, 6), (3, 3))

# Products.

case("matmul", jnp.matmul, (3, 4), (4, 2))
case("complex matmul", jnp.matmul, complex_(3, 4), complex_(4, 2))
case(
    "dot in any order",
    lambda x, y: lax.dot_general(x, y, (((3, 0), (0, 2)), ((2,), (3,)))),
    *[(2, 5, 3, 4), (4, 6, 2, 3)],
)


def convolution(name, x, kernel, layout=("NCHW", "OIHW", "NCHW"), **options):
    options = {"window_strides": (1, 1), "padding": "VALID", **options}
    function = functools.partial(lax.conv_general_dilated, dimension_numbers=layout, **options)
    case(f"convolution {name}", function, x, kernel)


convolution("plain", (2, 3, 5, 4), (4, 3, 2, 3))
convolution("channels last", (2, 5, 4, 3), (2, 3, 3, 4), ("NHWC", "HWIO", "NHWC"), padding="SAME")
convolution(
    "strided and dilated",
    *[(1, 2, 6, 5), (3, 2, 2, 3)],
    window_strides=(2, 3),
    padding=((1, 2), (-1, 3)),
    lhs_dilation=(2, 1),
    rhs_dilation=(3, 2),
)
convolution("feature groups", (2, 4, 4, 3), (6, 2, 2, 2), feature_group_count=2)
convolution("batch groups", (4, 3, 4, 3), (6, 3, 2, 2), batch_group_count=2)
case("fft", jnp.fft.fft2, complex_(3, 4))
case("ifft", jnp.fft.ifft, complex_(2, 5))
for length in (5, 6):
    case(f"rfft {length}", jnp.fft.rfft2, (3, length))
    case(
        f"irfft {length}",
        functools.partial(jnp.fft.irfft2, s=(3, length)),
        complex_(3, length // 2 + 1),
    )

# Factorisations. Eigenvectors and singular vectors are used in ways that ignore their phases.


def _square_root(a):
    values, vectors = jnp.linalg.eigh(a, symmetrize_input=False)
    return (vectors * jnp.sin(values)) @ vectors.conj().T


def _polar(a):
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    return u @ vh, s


for kind, draw in (("real", lambda *shape: complex_(*shape).real), ("complex", complex_)):
    case(f"{kind} solve", jnp.linalg.solve, draw(4, 4), draw(4, 2))
    case(f"{kind} inverses", jnp.linalg.inv, draw(2, 4, 4))
    case(f"{kind} eigh", _square_root, draw(3, 3))
    case(f"{kind} eigenvalues", lambda a: jnp.sum(jnp.exp(jnp.linalg.eigvals(a))), draw(4, 4))
    case(f"{kind} singular values", jnp.linalg.svdvals, draw(3, 4))
    for shape in ((3, 3), (5, 3), (2, 4)):
        case(f"{kind} svd {shape}", _polar, draw(*shape))
        case(f"{kind} qr {shape}", jnp.linalg.qr, draw(*shape))
    case(f"{kind} complete qr", functools.partial(jnp.linalg.qr, mode="complete"), draw(4, 2))
case("determinant", jnp.linalg.det, (4, 4))

# Control flow.


def _recurrence(w, h, xs):
    return lax.scan(lambda h, x: (jnp.tanh(w @ h + x), h * x), h, xs)


def _nested_loops(x):
    return lax.fori_loop(
        0, 2, lambda _, y: lax.fori_loop(1, 4, lambda i, z: jnp.sin(z * x + i), y), x
    )


def _rotation(x):
    return lax.fori_loop(0, 4, lambda _, s: (s[1] * 2, jnp.sin(s[2]), s[0]), (x, x * 0, x * 0))[0]


case("scan", _recurrence, (3, 3), (3,), (4, 3))
case("scan backwards", lambda xs: lax.scan(lambda c, x: (c * x, c), 1.0, xs, reverse=True), (4,))
case("nested loops", _nested_loops, (2,))
case("state that rotates", _rotation, (2,))
case("branch", lambda x, y: lax.cond(x[0] > 0, lambda: x * y, lambda: jnp.sin(y)), (3,), (3,))
case("switch", lambda i, x: lax.switch(i, [jnp.sin, jnp.exp, jnp.negative], x), np.asarray(1), (3,))
