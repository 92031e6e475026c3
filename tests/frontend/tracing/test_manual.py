"""`shard_map` and the collectives, with their derivatives, against JAX's."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plait
import plait.numpy as xp
from plait import P
from plait import collectives as cc

MESH = plait.Mesh({"i": 2, "j": 4})
JAX_MESH = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 4), ("i", "j"))


class Library:
    def __init__(self, top, xp, lax, collectives, mesh):
        self.top, self.xp, self.cc, self.mesh = top, xp, collectives, mesh
        self.P, self.scan, self.cond = top.P, lax.scan, lax.cond


PLAIT = Library(plait, xp, plait, cc, MESH)
JAX = Library(jax, jnp, jax.lax, jax.lax, JAX_MESH)
RING = [(k, (k + 1) % 4) for k in range(4)]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def ring_sum(m, x):
    def turn(total, _):
        return m.cc.ppermute(m.xp.sin(total), "j", RING) + x, None

    return m.scan(turn, x, None, length=3)[0]


# The function of a tile of shape (4, 4), and the spec of its result.
CASES = {
    "psum": (lambda m, x: m.cc.psum(x, "j"), ("i",)),
    "psum of both": (lambda m, x: m.cc.psum(x, ("j", "i")), ()),
    "pmean": (lambda m, x: x * m.cc.pmean(x, "i"), ("i", "j")),
    "psum of a constant": (lambda m, x: x * m.cc.psum(1.0, "j"), ("i", "j")),
    "all_gather": (lambda m, x: m.cc.all_gather(x, ("j", "i"), axis=1), ("i", "j")),
    "tiled all_gather": (lambda m, x: m.cc.all_gather(x, "j", axis=1, tiled=True), ("i", "j")),
    "psum_scatter": (lambda m, x: m.cc.psum_scatter(x, "j", scatter_dimension=1), (("j", "i"),)),
    "tiled psum_scatter": (lambda m, x: m.cc.psum_scatter(x, "i", tiled=True), ("i", "j")),
    "all_to_all": (lambda m, x: m.cc.all_to_all(x, "j", 1, 1), ("i", "j")),
    "tiled all_to_all": (lambda m, x: m.cc.all_to_all(x, "i", 1, 0, tiled=True), ("i", "j")),
    "ppermute": (lambda m, x: m.cc.ppermute(x, "j", RING[:3]), ("i", "j")),
    "axis_index": (lambda m, x: x * m.cc.axis_index(("j", "i")), ("i", "j")),
    "in a loop": (ring_sum, ("i", "j")),
}


def mapped(m, name):
    local, spec = CASES[name]
    return m.top.shard_map(
        lambda x, w: local(m, m.xp.tanh(x * w)),
        mesh=m.mesh,
        in_specs=(m.P("i", "j"), m.P(None, "j")),
        out_specs=m.P(*spec),
    )


def value_and_gradients(m, name):
    def everything(x, w):
        f = mapped(m, name)
        return f(x, w), *m.top.grad(lambda x, w: m.xp.sum(m.xp.sin(f(x, w))), (0, 1))(x, w)

    return m.top.jit(everything)(normal(8, 16), normal(1, 16))


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_jaxs(name):
    for got, want in zip(*(value_and_gradients(m, name) for m in (PLAIT, JAX)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)


def test_all_to_all_into_a_new_place():
    def exchange(m):
        specs = {"in_specs": m.P("j"), "out_specs": m.P("j")}
        return m.top.shard_map(lambda x: m.cc.all_to_all(x, "j", 0, 2), mesh=m.mesh, **specs)

    np.testing.assert_array_equal(*(exchange(m)(normal(16, 2, 3)) for m in (PLAIT, JAX)))


@pytest.mark.parametrize("name", ["psum", "all_gather", "psum_scatter", "all_to_all", "ppermute"])
def test_jvp_and_vmap(name):
    f, xs, w = mapped(PLAIT, name), normal(2, 8, 16), normal(1, 16)
    np.testing.assert_allclose(plait.vmap(f, (0, None))(xs, w), [f(x, w) for x in xs])
    _, tangent = plait.jvp(lambda x: f(x, w), (xs[0],), (xs[1],))
    difference = (f(xs[0] + 1e-6 * xs[1], w) - f(xs[0] - 1e-6 * xs[1], w)) / 2e-6
    np.testing.assert_allclose(tangent, difference, atol=1e-6)


def test_trees_captured_arrays_and_second_derivatives():
    def total(scale):
        @plait.shard_map(mesh=MESH, in_specs=P("j"), out_specs={"sum": P(), "most": P()})
        def summarise(pair):
            cube = xp.sum(pair[0] * pair[1]) * scale**3
            return {"sum": cc.psum(cube, "j"), "most": cc.pmax(xp.max(pair[0]), "j")}

        return sum(summarise((normal(8), np.arange(8.0))).values())

    product = normal(8) @ np.arange(8.0)
    np.testing.assert_allclose(total(xp.asarray(2.0)), 8 * product + normal(8).max())
    np.testing.assert_allclose(plait.grad(plait.grad(total))(2.0), 12 * product)


def clipping(m):
    """The identity, with a cotangent that is clipped, and so must be seen whole."""
    same = m.top.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, cotangent: (m.xp.clip(cotangent, -0.3, 0.3),))
    return same


def recurrence(m, w, x):
    def step(h, row):
        return m.xp.tanh(m.cc.pmean(h * row, "j") * w + h), None

    return m.cc.psum(m.xp.sum(m.scan(step, x[0] * w, x)[0]), "i")


def penalised(m, w, x):
    slope = m.top.grad(lambda w: m.cc.psum(m.xp.sum(m.xp.sin(w * x)), "j"))(w)
    return m.xp.sum(slope**2)


def per_row(m, w, x):
    slopes = m.top.vmap(m.top.grad(lambda w, row: m.xp.sum(m.xp.sin(w * row))), (None, 0))(w, x)
    return m.xp.sum(slopes * x)


def perturbed(m, w, x):
    slope = m.top.grad(lambda nudge: m.xp.sum(m.xp.sin(w * x + nudge)))(m.xp.zeros_like(x))
    return m.xp.sum(slope * x)


def in_a_loop(m, w, x):
    def descend(w, row):
        return w - 0.1 * m.top.grad(lambda w: m.xp.sum(m.xp.sin(w * row)))(w), None

    return m.xp.sum(m.scan(descend, w, x)[0] ** 2)


def curvature(m, w, x):
    slope = m.top.grad(lambda w: m.cc.pmean(m.xp.sum(m.xp.sin(w * x)), "i"))
    return m.xp.sum(m.top.jvp(slope, (w,), (m.xp.cos(w),))[1])


# Each is a function of `w`, which all devices share, and of `x`, which is split along both axes.
LOSSES = {
    "each device's own": lambda m, w, x: m.xp.sum(m.xp.sin(w * x)),
    "psum": lambda m, w, x: m.cc.psum(m.xp.sum(m.xp.sin(w * x)), "j"),
    "pmean and a penalty": lambda m, w, x: m.cc.pmean(m.xp.sum(w * x), ("i", "j")) + w @ w,
    "psum of copies": lambda m, w, x: m.cc.psum(w @ w, "j"),
    "after psum": lambda m, w, x: m.xp.sum(m.xp.sin(m.cc.psum(x * w, "j") * w) * x),
    "all_gather": lambda m, w, x: m.xp.sum(m.cc.all_gather(m.cc.psum(x, "i"), "j") ** 2 * w),
    "ppermute of copies": lambda m, w, x: m.xp.sum(m.cc.ppermute(w, "j", RING) ** 2),
    "psum_scatter of copies": lambda m, w, x: m.cc.psum_scatter(w * w, "j"),
    "axis_index": lambda m, w, x: w @ w * m.cc.axis_index("j"),
    "pcast": lambda m, w, x: m.xp.sum(m.cc.pcast(w, "j", to="varying") ** 2),
    "cond": lambda m, w, x: m.cond(w[0] > 0, lambda: m.xp.sum(x * w), lambda: m.xp.sum(x * x)),
    "jit": lambda m, w, x: m.top.jit(penalised, static_argnums=0)(m, w, x),
    "checkpoint": lambda m, w, x: m.top.checkpoint(lambda w: penalised(m, w, x))(w),
    "custom_vjp": lambda m, w, x: m.xp.sum(clipping(m)(m.cc.psum(clipping(m)(w) * x, "j")) ** 2),
    **{f.__name__: f for f in (recurrence, penalised, per_row, perturbed, in_a_loop, curvature)},
}


def on_each_device(m, function, **options):
    """Every device's results, side by side."""

    def stacked(w, x):
        return [m.xp.reshape(result, (1, -1)) for result in function(w, x)]

    specs = {"in_specs": (m.P(), m.P("i", "j")), "out_specs": m.P("i", "j")}
    return m.top.shard_map(stacked, mesh=m.mesh, **specs, **options)


def assert_as_in_jax(make):
    results = [m.top.jit(make(m))(normal(4), normal(4, 16)) for m in (PLAIT, JAX)]
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-11)


@pytest.mark.parametrize("name", LOSSES)
def test_gradients_taken_inside_are_jaxs(name, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "interpreter")
    assert_as_in_jax(lambda m: on_each_device(m, m.top.grad(partial(LOSSES[name], m), (0, 1))))


@pytest.mark.parametrize("name", ["psum", "custom_vjp", "penalised"])
def test_unchecked_gradients_taken_inside_are_jaxs(name):
    def make(m):
        return on_each_device(m, m.top.grad(partial(LOSSES[name], m), (0, 1)), check_vma=False)

    assert_as_in_jax(make)


@pytest.mark.parametrize("name", ["custom_vjp", "penalised", "in_a_loop"])
def test_gradients_taken_outside_of_derivatives_inside_are_jaxs(name, monkeypatch):
    def make(m):
        losses = on_each_device(m, lambda w, x: [LOSSES[name](m, w, x)])
        return m.top.grad(lambda w, x: m.xp.sum(m.xp.sin(losses(w, x)[0])), (0, 1))

    monkeypatch.setenv("PLAIT_BACKEND", "interpreter")
    assert_as_in_jax(make)


def test_data_parallel_gradients_need_no_collective_of_their_own():
    @plait.shard_map(mesh=MESH, in_specs=(P(), P("j")), out_specs=P())
    def gradients(w, x):
        own = plait.grad(lambda w: xp.mean((x @ w) ** 2))(cc.pvary(w, "j"))
        return plait.grad(lambda w: cc.pmean(xp.mean((x @ w) ** 2), "j"))(w), cc.pmean(own, "j")

    w, x = normal(3), normal(8, 3)
    np.testing.assert_allclose(gradients(w, x), [2 * x.T @ (x @ w) / 8] * 2)


def test_a_gradient_inside_nested_maps_counts_the_copies_along_both():
    def inner(w, x):
        return plait.grad(lambda w: cc.pmean(xp.sum(xp.sin(w * x)), "j"))(w)

    options = {"mesh": MESH, "out_specs": P()}
    rows = plait.shard_map(inner, in_specs=(P(), P(None, "j")), axis_names={"j"}, **options)
    both = plait.shard_map(rows, in_specs=(P(), P("i")), axis_names={"i"}, **options)
    x = normal(2, 4)
    np.testing.assert_allclose(both(0.5, x), np.sum(x * np.cos(0.5 * x)) / 4)


def test_other_axes_are_still_sharded_and_maps_nest():
    def rows(x):
        inner = plait.shard_map(
            lambda x: cc.psum(x * x, ("i", "j")),
            mesh=MESH,
            in_specs=P(None, "j"),
            out_specs=P(),
            axis_names={"j"},
        )
        return inner(xp.sin(plait.shard(x, MESH, None, "j")))

    f = plait.shard_map(rows, mesh=MESH, in_specs=P("i"), out_specs=P(), axis_names={"i"})
    x = normal(4, 8)
    np.testing.assert_allclose(f(x), (np.sin(x) ** 2).reshape(2, 2, 4, 2).sum((0, 2)))
    np.testing.assert_allclose(plait.grad(lambda x: xp.sum(f(x)))(x), np.sin(2 * x))


def over_j(function, out=("j",), length=8):
    return plait.shard_map(function, mesh=MESH, in_specs=P("j"), out_specs=P(*out))(normal(length))


def replicated(function, mesh=MESH, **options):
    mapped = plait.shard_map(function, mesh=mesh, in_specs=P(), out_specs=P(), **options)
    return mapped(np.arange(4.0))


def test_a_jitted_function_sees_the_size_of_each_mesh():
    scale = plait.jit(lambda x: x * cc.axis_size("j"))
    assert [float(replicated(scale, plait.Mesh({"j": n}))[1]) for n in (2, 3)] == [2, 3]


def test_a_collective_along_one_axis_leaves_the_others_replicated():
    result = over_j(lambda x: cc.ppermute(cc.all_to_all(x, "j", 0, 0), "j", RING[:1]), length=16)
    expected = np.zeros((4, 4))
    expected[1] = normal(16)[::4]
    np.testing.assert_array_equal(result, expected.ravel())


def on_another_mesh(x):
    return replicated(lambda y: cc.psum(y, "j"), plait.Mesh({"j": 2, "i": 4}), axis_names={"j"})


def on_one_device_of_many():
    stay = replicated(lambda x: cc.ppermute(x, "k", [(0, 0)]), plait.Mesh({"k": 1}))
    return plait.block(stay + plait.shard(normal(4), MESH, "j"))


def uneven_loop(x):
    return plait.while_loop(
        lambda s: s[0] < cc.axis_index("j"), lambda s: (s[0] + 1, cc.psum(s[1], "j")), (0, x)
    )[1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: cc.psum(1.0, "j"), "unknown axis 'j'"),
        (lambda: over_j(lambda x: cc.psum(x, "k")), "unknown axis 'k'"),
        (lambda: over_j(lambda x: cc.psum(x, ("j", "j"))), "used twice"),
        (lambda: over_j(lambda x: x, out=()), 'may differ along "j"'),
        (lambda: replicated(lambda x: cc.psum_scatter(x, "j")), 'may differ along "j"'),
        (lambda: replicated(lambda x: cc.all_to_all(x, "j", 0, 0)), 'may differ along "j"'),
        (lambda: replicated(lambda x: cc.ppermute(x, "j", RING[1:])), 'may differ along "j"'),
        (lambda: over_j(lambda x: plait.shard(x, MESH, "j")), '"j" is already manual'),
        (lambda: over_j(lambda x: plait.shard(x, plait.Mesh({"k": 8}), "k")), "another mesh"),
        (lambda: replicated(on_another_mesh, axis_names={"i"}), "another mesh"),
        (on_one_device_of_many, "has one device, but the program runs on 8"),
        (lambda: over_j(lambda x: cc.psum(x, 0)), "unknown axis 0"),
        (lambda: over_j(lambda x: cc.ppermute(x, "j", [0, 1])), "not a list of"),
        (lambda: over_j(lambda x: x, length=6), "4 devices do not divide 6"),
        (lambda: over_j(lambda x: cc.psum_scatter(x, "j")), "one element for each"),
        (lambda: over_j(lambda x: cc.all_gather(x, "j", axis=2)), "out of bounds"),
        (lambda: over_j(lambda x: cc.ppermute(x, "j", [(0, 1), (2, 1)])), "receive once"),
        (lambda: over_j(lambda x: over_j(lambda y: y)), "already manual"),
        (lambda: plait.block(over_j(uneven_loop)), "same way"),
        (lambda: plait.shard_map(abs, mesh=MESH, in_specs="j", out_specs=P())(1), "plait.P"),
        (lambda: plait.shard_map(abs, mesh=MESH, in_specs=(P(), P()), out_specs=P())(1), "not fit"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(plait.PlaitError, match=message):
        mistake()
