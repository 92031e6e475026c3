"""A pipelined step gives the loss and the gradients of the whole model on the whole batch."""

import numpy as np
import pytest

import plait
import plait.numpy as xp
from plait.dialects import mpmd
from plait.distributed.mpmd.schedules import SCHEDULES
from plait.frontend.tracing import pipelines
from plait.frontend.tracing.trees import flatten

WIDTH = 4


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "interpreter")


def normal(*shapes):
    rng = np.random.default_rng(len(shapes))
    return [rng.normal(0, 0.5, shape) for shape in shapes]


def weights(count):
    return normal(*[(WIDTH, WIDTH)] * count)


def batch(rows):
    return normal((rows, WIDTH), (rows, WIDTH))


def dense(w, h):
    return xp.tanh(h @ w)


def squared_error(h, y):
    return xp.mean((h - y) ** 2)


def checked(layers, params, *batches, loss=squared_error, **options):
    def whole(params, h, y):
        for layer, own in zip(layers, params, strict=True):
            h = layer(own, h)
        return loss(h, y)

    step = plait.pipeline(layers, loss, **({"meshes": 2, "microbatches": 3} | options))
    for x, y in batches:
        got, structure = flatten(step(params, x, y))
        unpipelined = plait.value_and_grad(whole, has_aux=options.get("has_aux", False))
        wanted, wanted_structure = flatten(plait.jit(unpipelined)(params, x, y))
        assert structure == wanted_structure
        for a, b in zip(got, wanted, strict=True):
            np.testing.assert_allclose(np.asarray(a), np.asarray(b), atol=1e-12, strict=True)
    return step


@pytest.mark.parametrize("microbatches", [1, 2, 3, 6])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_gradients_under_every_schedule_and_count(schedule, microbatches):
    checked([dense] * 4, weights(4), batch(6), schedule=schedule, microbatches=microbatches)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_fewer_microbatches_than_stages(schedule):
    checked([dense] * 8, weights(8), batch(2), meshes=4, microbatches=2, schedule=schedule)


@pytest.mark.parametrize(("meshes", "schedule"), [(1, "ZeroBubbleH1"), (2, "1F1B"), (2, None)])
def test_several_chunks_under_other_schedules(meshes, schedule):
    checked([dense] * 4, weights(4), batch(3), meshes=meshes, chunks=2, schedule=schedule)


def test_a_users_order_that_reverses_the_microbatches():
    checked([dense] * 2, weights(2), batch(3), schedule=["F0 F1 F2 B2 B1 B0"] * 2)


def test_compiled_code_gives_the_same_on_every_call(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    params = weights(2)
    checked([dense] * 2, params, batch(8), batch(8), microbatches=4, schedule="ZeroBubbleH1")


def test_a_batch_that_the_microbatches_do_not_divide():
    checked([dense] * 2, weights(2), batch(7), batch(2))


def test_a_new_batch_shape_on_a_later_call():
    checked([dense] * 2, weights(2), batch(6), batch(9), batch(6))


@pytest.mark.parametrize("schedule", ["1F1B", "ZeroBubbleH1"])
def test_a_value_that_skips_stages_goes_straight_to_its_user(schedule):
    layers = [
        lambda w, h: (dense(w, h), xp.sin(h @ w)),
        lambda w, h: (dense(w, h[0]), h[1]),
        lambda w, h: dense(w, h[0] * h[1]),
    ]
    step = checked(layers, weights(3), batch(3), meshes=3, schedule=schedule)
    ops = step.lower(weights(3), *batch(3)).entry().body.ops
    routes = [(t.operands[0].type.mesh, t.result.type.mesh) for t in ops if t.kind is mpmd.TRANSFER]
    assert (routes.count(("m0", "m2")), routes.count(("m2", "m0")), len(routes)) == (3, 3, 18)


def test_a_weight_shared_by_the_first_and_last_stage():
    table, middle = normal((5, WIDTH), (WIDTH, WIDTH))
    layers = [lambda w, tokens: w[tokens], dense, lambda w, h: h @ w.T]
    tokens, (y,) = np.array([0, 3, 3, 1, 4, 2]), normal((6, 5))
    step = checked(layers, [table, middle, table], (tokens, y), meshes=3)
    first, _, last = step([table, middle, table], tokens, y)[1]
    tied = plait.grad(lambda w: squared_error(dense(middle, w[tokens]) @ w.T, y))
    np.testing.assert_allclose(first + last, tied(xp.asarray(table)))


def test_trees_layers_without_weights_and_closed_over_arrays():
    w, b, large = normal((WIDTH, WIDTH), (WIDTH,), (WIDTH, 200))
    layers = [
        lambda _, h: h["a"] * h["b"],
        lambda p, h: dense(p["w"], h) + p["b"],
        plait.checkpoint(lambda p, h: dense(large.T, dense(large, h)) * p[0]),
    ]
    x, y = batch(4)
    checked(layers, (None, {"w": w, "b": b, "unused": b}, [b]), ({"a": x, "b": y}, y), meshes=3)


@pytest.mark.parametrize("schedule", ["1F1B", "ZeroBubbleH1"])
def test_each_stage_may_be_sharded(schedule):
    mesh = plait.Mesh({"data": 2, "model": 2})

    def split(w, h):
        return dense(plait.shard(w, mesh, None, "model"), plait.shard(h, mesh, "data"))

    options = {"meshes": [mesh, mesh], "microbatches": 2, "schedule": schedule}
    step = checked([split] * 2, weights(2), batch(7), **options)
    assert "sharding=<@" in str(
        plait.transform(step.lower(weights(2), *batch(8)), "mpmd-sharding-propagation-pipeline")
    )


def test_parameters_that_are_already_sharded():
    mesh = plait.Mesh({"model": 2})
    params = [plait.shard(w, mesh, None, "model") for w in weights(2)]
    checked([dense] * 2, params, batch(3), meshes=[mesh, mesh])


def test_a_weight_that_is_only_passed_on_stays_with_its_own_stage():
    layers = [lambda w, h: (xp.sin(h), w), lambda w, h: dense(w, dense(h[1], h[0]))]
    arguments = (
        checked(layers, weights(2), batch(3)).lower(weights(2), *batch(3)).entry().type.arguments
    )
    assert [type.mesh for type in arguments[:2]] == ["m0", "m1"]


def test_layers_see_the_present_value_of_what_they_close_over(monkeypatch):
    scale, table, rows = 1.0, np.ones(WIDTH), np.arange(6)
    params, (x, y), compiled = weights(2), batch(6), []

    def layer(w, h):
        return dense(w, h)[rows] * scale * table

    def counting(*arguments, compile=pipelines.pipelined_runner):
        compiled.append(arguments)
        return compile(*arguments)

    monkeypatch.setattr(pipelines, "pipelined_runner", counting)
    step = plait.pipeline([layer] * 2, squared_error, meshes=2, microbatches=3)
    for number in range(6):
        scale, table[0] = 1 / (number + 2), number + 2
        wanted = squared_error(layer(params[1], layer(params[0], x)), y)
        np.testing.assert_allclose(step(params, x, y)[0], wanted)
    assert len(compiled) == 3
    rows[:2] = 1, 0
    with pytest.raises(plait.PlaitError, match="rows interact"):
        step(params, x, y)


def test_numpys_random_numbers_are_drawn_anew_for_each_step():
    def losses(make):
        rng = np.random.default_rng(0)
        step = make(lambda w, h: dense(w, h) * (rng.random(h.shape) < 0.7))
        return [float(step(weights(2), *batch(6))[0]) for _ in range(4)]

    def plain(layer):
        return lambda params, x, y: [squared_error(layer(params[1], layer(params[0], x)), y)]

    got = losses(lambda f: plait.pipeline([f, f], squared_error, meshes=2, microbatches=3))
    np.testing.assert_allclose(got, losses(plain))


def test_a_layer_may_write_to_an_input_that_nothing_else_can_see():
    def residual(w, h):
        h += dense(w, h)
        return h

    def doubled(w, h):
        return (dense(w, h),) * 2

    outside = xp.ones((3, WIDTH))
    checked([dense, residual, residual], weights(3), batch(3))
    for layers in (
        [residual, dense],
        [lambda w, h: h.T.T, residual],
        [lambda w, h: outside, residual],
        [doubled, lambda w, h: residual(w, h[0]) * h[1]],
    ):
        with pytest.raises(plait.PlaitError, match="writes to an argument"):
            checked(layers, weights(2), batch(3))


def test_layers_are_balanced_by_cost():
    params = normal((4, 4), (4, 4), (4, 4), (4, 64), (64, 4))
    step = plait.pipeline([dense] * 5, squared_error, meshes=2, microbatches=1)
    arguments = step.lower(params, *batch(8)).entry().type.arguments
    assert [type.mesh for type in arguments[:5]] == ["m0", "m0", "m0", "m0", "m1"]


def test_the_lowered_module_can_be_saved_and_run():
    step, params = checked([dense] * 2, weights(2)), weights(2)
    module = plait.parse(str(step.lower(params, *batch(3))))
    loss, gradients = step(params, *batch(3))
    results = plait.compile(module)(*params, *batch(3))
    np.testing.assert_equal(results, tuple(map(np.asarray, [loss, *gradients])))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"meshes": 0}, "meshes must be from 1"),
        ({"meshes": 2.0}, "meshes must be an integer"),
        ({"meshes": [2]}, "expected a plait.Mesh"),
        ({"microbatches": 0}, "microbatches must be at least 1"),
        ({"schedule": "Circular"}, "2 layers cannot fill 4 stages"),
        ({"schedule": ["F0 F1 B0 B1"] * 2, "microbatches": 1}, "orders 2 microbatches, not 1"),
        ({"schedule": "2F2B"}, "cannot read '2F2B'"),
        ({"schedule": ["F0 B0 F1 B1", "F0 F1 B0 B1"], "microbatches": 2}, 'deadlock: "stage'),
        ({"loss": lambda h, y: h - y}, "the loss must be one floating-point number"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(plait.PlaitError, match=message):
        checked([dense] * 2, weights(2), batch(4), **options)


def test_bad_arguments_are_refused():
    step, (x, y) = checked([dense] * 2, weights(2)), batch(4)
    with pytest.raises(plait.PlaitError, match="a list of 2 entries"):
        step(weights(3), x, y)
    with pytest.raises(plait.PlaitError, match="same number of rows"):
        step(weights(2), x, y[:3])
    with pytest.raises(plait.PlaitError, match="cannot be traced"):
        plait.jit(step.__call__)(weights(2), x, y)
